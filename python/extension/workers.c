/* In C, since each Python object that a forked rank touches costs it the copy of a page. */
#include "core.h"

#include <stdio.h>
#include <stdlib.h>

static const char *const rank_variables[] = {
    "MODEX_RANK", "PMI_RANK", "PMI_ID", "PMIX_RANK", "RANK", "SLURM_PROCID", "PALS_RANKID"};
enum { RANK_VARIABLES = sizeof rank_variables / sizeof *rank_variables };

/* Of the rank's variables that this process has, as bits: those that `entry` sets to the same. With
 * NULL, all. */
static unsigned shared_with(const char *entry)
{
    unsigned bits = 0;
    for (unsigned i = 0; i < RANK_VARIABLES; i++) {
        size_t length = strlen(rank_variables[i]);
        if (entry && (strncmp(entry, rank_variables[i], length) != 0 || entry[length] != '='))
            continue;
        const char *ours = getenv(rank_variables[i]);
        if (ours && (!entry || strcmp(ours, entry + length + 1) == 0))
            bits |= 1U << i;
    }
    return bits;
}

PyObject *core_has_rank_of(PyObject *module, PyObject *pid)
{
    (void)module;
    long number = PyLong_AsLong(pid);
    if (PyErr_Occurred())
        return NULL;
    char path[64];
    snprintf(path, sizeof path, "/proc/%ld/environ", number);
    unsigned unmatched = shared_with(NULL);
    FILE *file = unmatched ? fopen(path, "re") : NULL;
    if (!file)
        return PyBool_FromLong(false);
    char *entry = NULL;
    for (size_t room = 0; getdelim(&entry, &room, '\0', file) > 0;)
        unmatched &= ~shared_with(entry);
    free(entry);
    fclose(file);
    return PyBool_FromLong(!unmatched);
}
