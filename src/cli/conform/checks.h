/* The half of each rule that runs in the ranks. None returns: each ends in mdx_probe_conclude. */
#ifndef MDX_CLI_CONFORM_CHECKS_H
#define MDX_CLI_CONFORM_CHECKS_H

struct mdx_probe;

/* check_job.c */
void mdx_check_init(struct mdx_probe *probe);
void mdx_check_fence(struct mdx_probe *probe);
void mdx_check_plain_fence(struct mdx_probe *probe);
void mdx_check_finalize(struct mdx_probe *probe);
void mdx_check_abort(struct mdx_probe *probe);

/* check_store.c */
void mdx_check_exchange(struct mdx_probe *probe);
void mdx_check_missing_key(struct mdx_probe *probe);
void mdx_check_duplicate_key(struct mdx_probe *probe);
void mdx_check_key_lengths(struct mdx_probe *probe);
void mdx_check_value_lengths(struct mdx_probe *probe);
void mdx_check_empty_value(struct mdx_probe *probe);

/* check_bytes.c */
void mdx_check_bytes(struct mdx_probe *probe);
void mdx_check_other_bytes(struct mdx_probe *probe);
void mdx_check_spaces(struct mdx_probe *probe);

/* check_wire.c */
void mdx_check_maxes(struct mdx_probe *probe);
void mdx_check_split_request(struct mdx_probe *probe);
void mdx_check_pipelining(struct mdx_probe *probe);

/* check_hosts.c */
void mdx_check_mapping(struct mdx_probe *probe);
void mdx_check_node_attributes(struct mdx_probe *probe);

#endif
