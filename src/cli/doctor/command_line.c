#include "cli/doctor/command_line.h"

#include "cli/doctor/subprocess.h"
#include "cli/job_options.h"
#include "door/linkage.h"

#include <stdio.h>
#include <unistd.h>

/* Lists of words, each between spaces. */
static const char launchers[] = " srun sbatch salloc mpiexec mpirun prterun orterun aprun jsrun "
                                "torchrun flux modex-run ";
static const char closed_runtimes[] = " docker podman podman-hpc shifter enroot sarus ";
/* These change nothing that we examine, and some write files, so they are passed over. */
static const char plain_wrappers[] = " numactl taskset time timeout nice nohup stdbuf chrt ionice "
                                     "setarch prlimit valgrind gdb strace ltrace perf nsys ncu ";
static const char env_values[] = " -u --unset -C --chdir ";
static const char unshare_values[] = " -R --root -w --wd -S --setuid -G --setgid --propagation ";
static const char ch_run_values[] = " -b --bind -c --cd -g --gid -m --mount -u --uid -s --storage "
                                    "--join-pid --join-ct --join-tag --unset-env ";
static const char apptainer_values[] =
    " -B --bind --env --env-file -H --home -o --overlay --pwd --cwd -W --workdir -S --scratch "
    "--mount --app --hostname --network --network-args --netns-path --dns --no-mount --security "
    "--add-caps --drop-caps --fusemount --pem-path --authfile --apply-cgroups --cpus --cpu-shares "
    "--cpuset-cpus --cpuset-mems --memory --memory-reservation --memory-swap --pids-limit "
    "--blkio-weight --blkio-weight-device --config ";

/* Stands in for modex exec: of its variables, it matters only which get through. */
static const char like_exec[] =
    "export PMI_FD=3 PMIX_RANK=0 MODEX_HUB=none OMPI_COMM_WORLD_LOCAL_SIZE=$0; unset PMI_PORT; "
    "exec \"$@\" 3<&0";

static bool is_in(const char *list, const char *word)
{
    for (struct mdx_span rest = mdx_text(list + 1); rest.size > 0;)
        if (mdx_is(mdx_read_token(&rest, ' '), word))
            return true;
    return false;
}

/* Debian has mpiexec.mpich, for one. */
static bool is_launcher(char *const *words)
{
    char name[NAME_MAX + 1];
    snprintf(name, sizeof name, "%s", basename(words[0]));
    name[strcspn(name, ".")] = '\0';
    return is_in(launchers, name) ||
           (strcmp(name, "modex") == 0 && words[1] && strcmp(words[1], "run") == 0);
}

static char **skip_options(char **words, const char *with_values)
{
    while (*words && **words == '-') {
        const char *option = *words++;
        if (strcmp(option, "--") == 0)
            break;
        words += *words && is_in(with_values, option);
    }
    return words;
}

static char **skip_image(char **words)
{
    return words + (*words != NULL);
}

/* Where the command of a wrapper that we run begins. NULL if it is none of those. */
static char **skip_wrapper(char **words)
{
    const char *name = basename(*words++);
    if (strcmp(name, "env") == 0) {
        words = skip_options(words, env_values);
        while (*words && strchr(*words, '='))
            words++;
        return words;
    }
    if (strcmp(name, "unshare") == 0)
        return skip_options(words, unshare_values);
    if (strcmp(name, "ch-run") == 0)
        return skip_options(skip_image(skip_options(words, ch_run_values)), ch_run_values);
    if (strcmp(name, "apptainer") != 0 && strcmp(name, "singularity") != 0)
        return NULL;
    words = skip_options(words, apptainer_values);
    return *words && strcmp(*words, "exec") == 0
               ? skip_image(skip_options(words + 1, apptainer_values))
               : NULL;
}

/* The first program among its arguments, or else the first path. */
static char **skip_plain_wrapper(char **words)
{
    char **path = NULL;
    char found[PATH_MAX];
    while (*++words) {
        if (**words != '-' && mdx_program_locate(*words, found) == MODEX_OK)
            return words;
        path = !path && **words != '-' && strchr(*words, '/') ? words : path;
    }
    return path;
}

static void add_wrapper(struct mdx_command_line *line, const char *const *words, size_t count)
{
    mdx_words_add(&line->wrappers, words, count);
    line->last.wrapper_count += count;
}

static char **take_wrapper(struct mdx_command_line *line, char **words, char **command)
{
    if (!line->last.wrapper_name || strcmp(basename(*words), "env") != 0)
        line->last.wrapper_name = basename(*words);
    for (; words < command && *words; words++) {
        add_wrapper(line, (const char *[]){*words}, 1);
        line->joins_containers |= strncmp(*words, "--join", strlen("--join")) == 0;
    }
    return command;
}

static char **take_exec(struct mdx_command_line *line, char **words, modex_status_t *status)
{
    struct mdx_job_options options;
    *status = mdx_job_options_parse(words + 2, &options);
    line->cure = "see \"modex exec --help\"";
    line->doors = options.doors;
    line->exec = line->last;
    line->exec.program = *words;
    const char *in_its_place[] = {"/bin/sh", "-c", like_exec, line->local_size};
    add_wrapper(line, in_its_place, MDX_COUNT(in_its_place));
    return options.program;
}

modex_status_t mdx_command_line_read(char **words, struct mdx_command_line *line)
{
    modex_status_t status = MODEX_OK;
    *line = (struct mdx_command_line){0};
    while (status == MODEX_OK && *words && !line->last.program) {
        const char *name = basename(*words);
        char **command = skip_wrapper(words);
        if (is_launcher(words)) {
            line->cure = "put \"modex doctor\" after the launcher and its options";
            status = mdx_fail(MODEX_INVALID, "%s is a launcher, so its job was not examined", name);
        } else if (command && *command) {
            words = take_wrapper(line, words, command);
            line->is_wrapped = true;
        } else if (words[1] && (is_in(closed_runtimes, name) ||
                                is_in(" apptainer singularity ch-run ", name))) {
            line->cure = "run modex doctor inside the container, in front of the program";
            status = mdx_fail(MODEX_UNSUPPORTED, "what %s would run here was not examined", name);
        } else if (strcmp(name, "modex") == 0 && words[1] && strcmp(words[1], "exec") == 0) {
            words = take_exec(line, words, &status);
            line->is_wrapped = false;
        } else if (is_in(plain_wrappers, name) && (command = skip_plain_wrapper(words))) {
            words = command;
            line->is_wrapped = true;
        } else {
            line->last.program = *words;
        }
    }
    return status;
}
