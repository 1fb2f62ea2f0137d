/* plug_in_host FILE...: loads each plug-in and has it join, then finalizes and unloads them. A FILE
 * of "-" instead sends the launcher a PMI init, as an MPI that is loaded afterwards would. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void call(void *plug_in, const char *name)
{
    union {
        void *object;
        int (*function)(void);
    } symbol = {plug_in ? dlsym(plug_in, name) : NULL};
    if (!symbol.object || symbol.function() != 0)
        exit(EXIT_FAILURE);
}

static void use_launcher(void)
{
    const char *number = getenv("PMI_FD");
    int fd = number ? (int)strtol(number, NULL, 10) : -1;
    char reply[256];
    if (dprintf(fd, "cmd=init pmi_version=1 pmi_subversion=1\n") < 0 ||
        read(fd, reply, sizeof reply) <= 0)
        exit(EXIT_FAILURE);
}

int main(int argc, char **argv)
{
    void *plug_ins[2];
    int count = 0;
    for (; count < 2 && count + 1 < argc && strcmp(argv[count + 1], "-") != 0; count++) {
        plug_ins[count] = dlopen(argv[count + 1], RTLD_NOW | RTLD_LOCAL);
        call(plug_ins[count], "plug_in_join");
    }
    for (int i = 0; i < count; i++) {
        call(plug_ins[i], "plug_in_finalize");
        dlclose(plug_ins[i]);
    }
    if (count + 1 < argc)
        use_launcher();
    puts("unloaded");
    return EXIT_SUCCESS;
}
