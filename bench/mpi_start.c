/* The job that bench/mpi-start times. Each rank appends a line to the file that it is given: the
 * allreduce's sum, then the clock and its CPU time, in ms, before and after each call. */
#include <fcntl.h>
#include <mpi.h>
#include <stdio.h>
#include <time.h>

struct mark {
    double clock, cpu;
};

static double read_ms(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static struct mark mark(void)
{
    return (struct mark){read_ms(CLOCK_MONOTONIC), read_ms(CLOCK_PROCESS_CPUTIME_ID)};
}

int main(int argc, char **argv)
{
    int one = 1;
    int sum = 0;

    if (argc != 2)
        return 2;
    struct mark started = mark();
    MPI_Init(NULL, NULL);
    struct mark ready = mark();
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    struct mark reduced = mark();
    MPI_Finalize();
    struct mark ended = mark();

    int results = open(argv[1], O_WRONLY | O_APPEND | O_CLOEXEC);
    return dprintf(results, "%d %f %f %f %f %f %f %f %f\n", sum, started.clock, started.cpu,
                   ready.clock, ready.cpu, reduced.clock, reduced.cpu, ended.clock, ended.cpu) < 0;
}
