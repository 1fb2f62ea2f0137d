/* Prints all that an MPI program can learn about its job, as lines "RANK NAME=VALUE". */
#include <mpi.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static int rank;

__attribute__((format(printf, 1, 2))) static void say(const char *format, ...)
{
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    printf("%d %s\n", rank, text);
}

static void attribute(const char *name, int key)
{
    int *value;
    int set;
    MPI_Comm_get_attr(MPI_COMM_WORLD, key, (void *)&value, &set);
    if (set)
        say("%s=%d", name, *value);
}

static void attributes(void)
{
    attribute("appnum", MPI_APPNUM);
    attribute("universe", MPI_UNIVERSE_SIZE);
    attribute("io", MPI_IO);
    attribute("tag_ub", MPI_TAG_UB);
    attribute("wtime_is_global", MPI_WTIME_IS_GLOBAL);
}

static void environment(void)
{
    int count;
    MPI_Info_get_nkeys(MPI_INFO_ENV, &count);
    for (int i = 0; i < count; i++) {
        char key[MPI_MAX_INFO_KEY + 1];
        char value[1024];
        int found;
        MPI_Info_get_nthkey(MPI_INFO_ENV, i, key);
        MPI_Info_get(MPI_INFO_ENV, key, sizeof value - 1, value, &found);
        say("info.%s=%s", key, value);
    }
}

/* The value has a bit for each member. */
static void split(const char *name, int type, MPI_Info info)
{
    MPI_Comm part;
    unsigned own = 1U << (unsigned)rank;
    unsigned members = 0;
    MPI_Comm_split_type(MPI_COMM_WORLD, type, 0, info, &part);
    if (part != MPI_COMM_NULL) {
        MPI_Allreduce(&own, &members, 1, MPI_UNSIGNED, MPI_BOR, part);
        MPI_Comm_free(&part);
    }
    say("split.%s=%u", name, members);
}

static void splits(void)
{
    split("shared", MPI_COMM_TYPE_SHARED, MPI_INFO_NULL);
#ifdef OPEN_MPI
    split("socket", OMPI_COMM_TYPE_SOCKET, MPI_INFO_NULL);
    split("numa", OMPI_COMM_TYPE_NUMA, MPI_INFO_NULL);
    split("l3", OMPI_COMM_TYPE_L3CACHE, MPI_INFO_NULL);
    split("core", OMPI_COMM_TYPE_CORE, MPI_INFO_NULL);
#elif !defined(INTEL_RUNTIME)
    static const char *const resources[] = {"Package", "NUMANode", "Core"};
    for (size_t i = 0; i < sizeof resources / sizeof *resources; i++) {
        MPI_Info info;
        MPI_Info_create(&info);
        MPI_Info_set(info, "mpi_hw_resource_type", resources[i]);
        split(resources[i], MPI_COMM_TYPE_HW_GUIDED, info);
        MPI_Info_free(&info);
    }
#endif
}

static void process_sets(void)
{
#if !defined(INTEL_RUNTIME) && (MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5)
    MPI_Session session;
    int count;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Session_get_num_psets(session, MPI_INFO_NULL, &count);
    for (int i = 0; i < count; i++) {
        char name[256];
        int length = sizeof name;
        int size;
        MPI_Group group;
        MPI_Session_get_nth_pset(session, MPI_INFO_NULL, i, &length, name);
        MPI_Group_from_session_pset(session, name, &group);
        MPI_Group_size(group, &size);
        MPI_Group_free(&group);
        say("pset.%s=%d", name, size);
    }
    MPI_Session_finalize(&session);
#endif
}

static int yields;

/* Takes the place of libc's. */
int sched_yield(void)
{
    yields++;
    return usleep(1);
}

static void yielding(void)
{
#ifdef OPEN_MPI
    int waiting;
    yields = 0;
    for (int i = 0; i < 1000; i++)
        MPI_Iprobe(MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, &waiting, MPI_STATUS_IGNORE);
    say("yields=%d", yields > 100);
#endif
}

static void place(void)
{
    char host[MPI_MAX_PROCESSOR_NAME];
    int number;
    cpu_set_t cpus;
    MPI_Comm parent;
    MPI_Comm_size(MPI_COMM_WORLD, &number);
    say("size=%d", number);
    MPI_Get_processor_name(host, &number);
    say("host=%s", host);
    MPI_Comm_get_parent(&parent);
    say("spawned=%d", parent != MPI_COMM_NULL);
    sched_getaffinity(0, sizeof cpus, &cpus);
    say("cpus=%d", CPU_COUNT(&cpus));
}

/* Without arguments, MPI must learn the command line from its launcher. */
int main(void)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    place();
    attributes();
    environment();
    splits();
    process_sets();
    yielding();
    MPI_Barrier(MPI_COMM_WORLD);
    usleep(100000); /* see "MPICH 4.0" in docs/mpi.md */
    return MPI_Finalize();
}
