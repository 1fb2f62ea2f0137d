/* What `modex status` prints, for a job that is about to be ended. */
#ifndef MDX_CLI_STATUS_H
#define MDX_CLI_STATUS_H

struct mdx_hub;

/* Prints the state of the open hub's whole job on standard error. Does not block: `done` is called
 * from the hub's loop, within a few seconds, or at once if the job cannot be asked. */
void mdx_status_print_then(struct mdx_hub *hub, void (*done)(void *context), void *context);

#endif
