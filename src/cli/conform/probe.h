/* One rank of a job that checks one rule. The process exists only to give a verdict, so whatever
 * goes wrong is reported and ends it; a watchdog does the same for a request left unanswered. */
#ifndef MDX_CLI_CONFORM_PROBE_H
#define MDX_CLI_CONFORM_PROBE_H

#include "base/buffer.h"
#include "cli/conform/rules.h"
#include "launcher/pmi_channel.h"

/* A client that, unlike the uplinks, works around nothing. */
struct mdx_probe_client {
    /* Sets the rank, the size and the limits. */
    void (*open)(struct mdx_probe *probe);
    /* False if it is refused. */
    bool (*put)(struct mdx_probe *probe, const char *key, struct mdx_span value);
    void (*fence)(struct mdx_probe *probe, bool collect);
    /* Appends the value to probe->received. `expected` is false for a key that nobody put. */
    bool (*get)(struct mdx_probe *probe, int owner, const char *key, bool expected);
    /* Marks the ranks said to share our host, and leaves those words in probe->received; false if
     * the launcher does not say. `reason` gets anything else that would trouble a client. */
    bool (*local_peers)(struct mdx_probe *probe, bool *is_local, struct mdx_phrase *reason);
    void (*abort)(struct mdx_probe *probe, int code);
    void (*close)(struct mdx_probe *probe);
};

extern const struct mdx_probe_client mdx_probe_pmi;
extern const struct mdx_probe_client mdx_probe_pmix;

struct mdx_probe {
    enum mdx_protocol protocol;
    const struct mdx_probe_client *client;
    int processes; /* as the checker counted them */
    int patience_ms;
    struct mdx_ladder ladder;

    int rank, size;
    int name_room, key_room, value_room; /* each with its NUL */
    struct mdx_phrase version;
    struct mdx_pmi_channel channel;
    struct mdx_buffer store; /* PMI-1's kvsname, PMI-2's jobid */
    bool is_open, has_concluded;

    struct mdx_phrase subject;
    int length; /* the rung of the ladder */
    struct mdx_buffer sample, received;
};

void mdx_probe_tell(const struct mdx_probe *probe, enum mdx_message_kind kind, int number,
                    const char *text);
/* Names what the next requests carry, for the report of one that breaks. */
MDX_PRINTF(2, 3) void mdx_probe_step(struct mdx_probe *probe, const char *format, ...);
/* Restarts the watchdog. `what` completes "waited for". */
void mdx_probe_await(struct mdx_probe *probe, const char *what);
/* Gives this rank's verdict, leaves the job in good order unless that is MDX_BROKEN, and exits. */
MDX_PRINTF(3, 4)
_Noreturn void mdx_probe_conclude(struct mdx_probe *probe, enum mdx_message_kind verdict,
                                  const char *format, ...);
/* Concludes MDX_BROKEN unless `status` is MODEX_OK. */
void mdx_probe_require(struct mdx_probe *probe, modex_status_t status, const char *cause);
/* A fence, and whatever else the protocol needs before every rank's puts can be read. */
void mdx_probe_sync(struct mdx_probe *probe);
void mdx_probe_close(struct mdx_probe *probe);

#endif
