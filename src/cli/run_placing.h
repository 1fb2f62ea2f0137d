/* How many ranks `modex run` starts, on which hosts and on which CPUs. */
#ifndef MDX_CLI_RUN_PLACING_H
#define MDX_CLI_RUN_PLACING_H

#include "cli/run_options.h"

/* Sets each program's size, the job's, its slots and its map, which has the allocation's hosts. */
MDX_MUST_USE modex_status_t mdx_run_choose_hosts(struct mdx_run_options *options);
/* Whether that has put a rank on any other than this one. */
bool mdx_run_leaves_host(const struct mdx_run_options *options);
/* For the ranks that the map has `here`. */
MDX_MUST_USE modex_status_t mdx_run_choose_cpus(struct mdx_run_options *options);
/* In a step's task, where no -n was given: "ppr" must mean here what it did on the head's host. */
MDX_MUST_USE modex_status_t mdx_run_check_pattern(const struct mdx_run_options *options);

#endif
