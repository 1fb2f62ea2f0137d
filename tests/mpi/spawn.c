/* A job that starts copies of itself. The first argument is the scenario; a child gets its own. */
#include "abort.h"

#include <limits.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char *self;
static int rank, size;

static MPI_Comm spawn(char *scenario, int count)
{
    MPI_Comm children;
    MPI_Comm_spawn(self, (char *[]){scenario, NULL}, count, MPI_INFO_NULL, 0, MPI_COMM_WORLD,
                   &children, MPI_ERRCODES_IGNORE);
    return children;
}

/* The sum over both sides, which then part. */
static int sum_with(MPI_Comm other, int is_child, int value)
{
    MPI_Comm all;
    int sum;
    MPI_Intercomm_merge(other, is_child, &all);
    MPI_Allreduce(&value, &sum, 1, MPI_INT, MPI_SUM, all);
    MPI_Comm_free(&all);
    MPI_Comm_disconnect(&other);
    return sum;
}

static void describe_self(char **arguments)
{
    char host[HOST_NAME_MAX + 1];
    char folder[PATH_MAX];
    int *appnum;
    int known;
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_APPNUM, (void *)&appnum, &known);
    gethostname(host, sizeof host);
    printf("%d of %d, program %d, on %s in %s with [%s] and %s\n", rank, size, known ? *appnum : -1,
           host, getcwd(folder, sizeof folder), arguments[0], getenv("COLOUR"));
    fflush(stdout);
}

/* One program on the named host and in /usr, and another wherever modex likes. */
static MPI_Comm spawn_two_programs(const char *host)
{
    MPI_Info infos[] = {MPI_INFO_NULL, MPI_INFO_NULL};
    MPI_Comm children;
    MPI_Info_create(&infos[0]);
    MPI_Info_set(infos[0], "host", host);
    MPI_Info_set(infos[0], "wdir", "/usr");
    char words[][16] = {"describe", "a b=c", "$d"};
    char **arguments[] = {(char *[]){words[0], words[1], NULL},
                          (char *[]){words[0], words[2], NULL}};
    MPI_Comm_spawn_multiple(2, (char *[]){self, self}, arguments, (int[]){2, 2}, infos, 0,
                            MPI_COMM_WORLD, &children, MPI_ERRCODES_IGNORE);
    MPI_Info_free(&infos[0]);
    return children;
}

static void be_child(MPI_Comm parent, char **words)
{
    int count = 1;
    if (strcmp(words[0], "describe") == 0)
        describe_self(words + 1);
    else if (strcmp(words[0], "spawn") == 0)
        count = sum_with(spawn((char[]){"count"}, 2), 0, 1) * (rank == 0);
    else if (strcmp(words[0], "crash") == 0 && rank == 1)
        raise(SIGKILL);
    else if (strcmp(words[0], "abort") == 0 && rank == 1)
        abort_job(7);
    sum_with(parent, 1, count);
}

static void be_parent(char **words)
{
    MPI_Comm children;
    if (strcmp(words[0], "try") == 0) {
        MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
        int code = MPI_Comm_spawn(words[1], MPI_ARGV_NULL, 2, MPI_INFO_NULL, 0, MPI_COMM_SELF,
                                  &children, MPI_ERRCODES_IGNORE);
        puts(code == MPI_SUCCESS ? "started" : "error");
        return;
    }
    children =
        strcmp(words[0], "programs") == 0 ? spawn_two_programs(words[1]) : spawn(words[0], 2);
    int total = sum_with(children, 0, 1);
    if (rank == 0)
        printf("spawned: %d + %d ranks\n", size, total - size);
}

int main(int argc, char **argv)
{
    MPI_Comm parent;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_get_parent(&parent);
    self = argv[0];
    if (parent != MPI_COMM_NULL)
        be_child(parent, argv + 1);
    else
        be_parent(argv + 1);
    return MPI_Finalize();
}
