/* The commands of the modex program. Each gets its own name in argv[0] and returns an exit status.
 */
#ifndef MDX_CLI_COMMANDS_H
#define MDX_CLI_COMMANDS_H

enum { MDX_EXIT_USAGE = 2 };

int mdx_run_main(int argc, char **argv);
int mdx_exec_main(int argc, char **argv);
int mdx_status_main(int argc, char **argv);
int mdx_doctor_main(int argc, char **argv);
int mdx_bench_main(int argc, char **argv);
int mdx_conform_main(int argc, char **argv);
int mdx_conform_probe_main(int argc, char **argv);
int mdx_slurm_task_main(int argc, char **argv);
int mdx_version_main(int argc, char **argv);

#endif
