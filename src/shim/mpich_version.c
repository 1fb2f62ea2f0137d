/* Tells an MPICH that is built on libmodex-pmi or libmodex-pmi2 to use it. Where PMIx is on offer,
 * MPICH 5 chooses that, or the PMI-1 that our doors name, and crashes if it was built without. It
 * reads its variables before it calls us. */
#include <stdlib.h>
#include <string.h>

__attribute__((constructor)) static void name_pmi_version(void)
{
    const char *chosen = getenv("MPIR_CVAR_PMI_VERSION");
    if (getenv("PMIX_NAMESPACE") && !(chosen && strcmp(chosen, "x") == 0))
        setenv("MPIR_CVAR_PMI_VERSION", MDX_PMI_VERSION, 1);
}
