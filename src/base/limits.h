/* Every limit of time in the control path, in ms. A timer may retry or print. The few that end a
 * job or take a feature from it say so; the rest only bound how long a failed job takes to end. */
#ifndef MDX_BASE_LIMITS_H
#define MDX_BASE_LIMITS_H

enum {
    /* ---- Defaults of the user's settings ---- */
    MDX_STALL_NOTICE_MS = 60000,
    /* Ends the job, once a round or a request has needed a silent host for that long. */
    MDX_LINK_TIMEOUT_MS = 300000,

    /* ---- Links ---- */
    /* TCP's first retransmission of a SYN, and so the pace of dialling and of keepalives. */
    MDX_RETRY_MS = 1000,
    MDX_LINK_WATCH_MS = MDX_RETRY_MS / 4,
    /* For a record to ride on. A sender that has its acknowledgement need not stay for us. */
    MDX_ACK_DELAY_MS = 40,
    /* A connection whose bytes go unacknowledged is replaced, since TCP backs off for minutes. */
    MDX_REDIAL_MS = 4 * MDX_RETRY_MS,
    MDX_SILENCE_NOTICE_MS = 15000,
    /* Takes links away: a host that gets no answer at start-up sends the job through its launcher,
     * which is to have happened when the notice would be due. */
    MDX_FALLBACK_MS = MDX_SILENCE_NOTICE_MS - 2 * MDX_RETRY_MS,
    /* The root has heard of no new rank, and asks the launcher whether any host is still trying. */
    MDX_WIRE_UP_QUIET_MS = MDX_RETRY_MS / 2,
    /* Cards wait that long for a direct link, and then follow the tree. */
    MDX_DIRECT_MS = 2 * MDX_RETRY_MS,
    /* For last words that nobody depends on. */
    MDX_LINGER_MS = MDX_RETRY_MS,

    /* ---- Who is missing, and who is to blame ---- */
    /* How late a hub may see a rank's end: faults that are closer cannot be ordered by time. */
    MDX_BLAME_MS = 50,
    /* For the hubs to answer a sweep of the tree. */
    MDX_SWEEP_MS = 1000,
    /* A hub waits that long for each hub above it, and then sweeps its own subtree. */
    MDX_PARENT_MS = MDX_SWEEP_MS * 3 / 2,
    /* For the exit status of a rank that has closed its connection. Within a sweep of any depth. */
    MDX_STATUS_MS = MDX_SWEEP_MS * 2 / 5,
    /* After a fatal fault, for the other hosts to have ended their ranks, beyond their grace. */
    MDX_OTHER_HOSTS_MS = 2 * MDX_PARENT_MS,
};

#endif
