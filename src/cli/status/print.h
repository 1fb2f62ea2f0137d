/* A finished snapshot, for people and for programs. */
#ifndef MDX_CLI_STATUS_PRINT_H
#define MDX_CLI_STATUS_PRINT_H

#include "cli/json.h"
#include "cli/status/snapshot.h"

void mdx_snapshot_print(const struct mdx_snapshot *snapshot, FILE *out);
/* As one object of an array. */
void mdx_snapshot_print_json(const struct mdx_snapshot *snapshot, struct mdx_json *json);

#endif
