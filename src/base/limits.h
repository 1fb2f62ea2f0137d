/* Every limit of time in the control path, in ms. A timer may retry or print. The few that end a
 * job or take a feature from it say so; the rest only bound how long a failed job takes to end. */
#ifndef MDX_BASE_LIMITS_H
#define MDX_BASE_LIMITS_H

enum {
    /* ---- Defaults of the user's settings ---- */
    MDX_STALL_NOTICE_MS = 60000,
    /* Of the host server's own children. Open MPI's mpirun gives 1 s, and Hydra none. */
    MDX_SERVER_GRACE_MS = 3000,
    /* Slurm's KillWait, the longest that a launcher gives. One that gives less kills by itself. */
    MDX_EXEC_GRACE_MS = 30000,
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
    /* Below the 30 s after which proxies commonly close an idle connection. */
    MDX_PING_MS = 20000,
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
    /* Ends the job: a round waits for a rank that has closed its connection, and has not exited. */
    MDX_HANG_UP_MS = MDX_SWEEP_MS,
    /* Word that a rank has joined PMIx may trail its exit. */
    MDX_HELPER_LAG_MS = MDX_HANG_UP_MS / 5,
    /* A spawned job that has ended is remembered until the ends of its ranks are judged. */
    MDX_JOB_LINGER_MS = MDX_HANG_UP_MS + MDX_HELPER_LAG_MS,
    /* Open MPI waits for a port in silence, so the notice comes sooner. */
    MDX_CONNECT_NOTICE_MS = MDX_STALL_NOTICE_MS / 6,

    /* ---- Ending a job that has failed ---- */
    /* For a launcher to act on what it has seen: to take a task's status, kill the other tasks,
     * or pass a barrier that all have entered. */
    MDX_LAUNCHER_MS = 1000,
    /* For a signal or a status to have reached every host. */
    MDX_SIGNAL_MS = MDX_LAUNCHER_MS / 10,
    /* For a line to be printed before a launcher steps in, which drops what it still holds. */
    MDX_OUTPUT_MS = MDX_LAUNCHER_MS / 5,
    /* For a barrier that other hosts may never enter. */
    MDX_LAST_BARRIER_MS = 2 * MDX_LAUNCHER_MS,
    /* For the one with which the wrappers end. */
    MDX_CLOSING_BARRIER_MS = MDX_LAST_BARRIER_MS + MDX_LAUNCHER_MS,
    /* For every host to have cleaned up, before a launcher sees a task fail and kills the rest.
     * Without --grace, ranks that are slow to end hold that up for no longer. */
    MDX_CLEAN_UP_MS = 2 * MDX_LAUNCHER_MS,
    /* For a launcher to kill us, once it has been told to. */
    MDX_AWAIT_KILL_MS = 3 * MDX_LAUNCHER_MS,
    /* For its answer to a finalize or an abort. */
    MDX_GOODBYE_MS = 5 * MDX_LAUNCHER_MS,
    /* For ranks to act on an error before they are ended. */
    MDX_HANDLE_MS = MDX_LAUNCHER_MS * 3 / 2,
    /* For a rank that has left the job to say why. */
    MDX_LAST_WORDS_MS = MDX_HANDLE_MS,

    /* ---- The same, through the launcher ---- */
    MDX_SHORTEST_POLL_MS = MDX_LAUNCHER_MS / 10,
    MDX_POLL_MS = MDX_LAUNCHER_MS,
    /* For word of another host's fault, or for the launcher's kill. */
    MDX_UNTOLD_MS = MDX_LAUNCHER_MS / 2,
    /* For the host of a missing rank, which can say more than the others can. */
    MDX_HEAD_START_MS = MDX_LAUNCHER_MS,
    MDX_UNTOLD_TIME_OUT_MS = MDX_HEAD_START_MS + MDX_OUTPUT_MS,

    /* ---- A rank and its hub ---- */
    /* A listener's user shows only once it takes the connection. Giving up costs one more look for
     * rank 0, and nothing else. */
    MDX_ELECTION_RETRY_MS = 1000,
    /* After a time-out, one more look for rank 0 finds the cause to report. */
    MDX_LAST_TRY_MS = 200,
    /* Past the user's time-out, the hub is to say who is missing. So often, the rank looks whether
     * it is stopped; so long, it waits for one that runs. */
    MDX_HUB_CHECK_MS = 2 * MDX_SWEEP_MS,
    MDX_HUB_OVERTIME_MS = MDX_STALL_NOTICE_MS,
    /* A round with a shorter time-out wakes the hub, which may otherwise start its clock late. */
    MDX_SHORT_TIME_OUT_MS = 2000,
};

#endif
