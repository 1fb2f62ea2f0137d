/**
 * modex: the business-card exchange of a parallel job.
 *
 * Every process of a job (a rank) publishes some bytes (a card) and reads those of the others,
 * under any launcher that speaks PMI-1, PMI-2 or PMIx, under `modex run`, under srun, PALS or
 * torchrun without those, wherever MODEX_RENDEZVOUS says, or alone.
 *
 * Rounds. Fence, allgather, broadcast, all-to-all and finalize are rounds. Every rank must make
 * the same rounds on the same handles in the same order, and must open its handles in the same
 * order; ranks that disagree get MODEX_MISMATCH. A process has one round open at a time on
 * the handles from modex_init(), and one more on each subset.
 *
 * Failures. Every status but MODEX_OK is a failure, also one that this header does not list yet,
 * and modex_error() explains it. Outputs are untouched on failure. A call refused for its
 * arguments or with MODEX_BAD_STATE has done nothing. A round that fails, by a time-out too, ends
 * the life of the handle, and of the process's other handles on the same launcher: their calls
 * then fail at once with the same error. Cards already handed out stay valid, and
 * modex_finalize() still frees the handle. A job can ask to survive a lost rank; see "Lost ranks".
 *
 * Threads. Use a handle from one thread at a time, and let threads with different handles take
 * turns: inits and rounds have one order in a process. Only a subset needs no turn. The functions
 * that take a const handle, modex_get() and modex_card() only read: any number of threads may call
 * them together. The library may run threads of its own, with all signals blocked, until the
 * process ends.
 *
 * The process. The library never exits, some rank's modex_abort() aside. It raises no SIGPIPE,
 * installs no signal handler, resumes after EINTR and opens every descriptor close-on-exec. It
 * prints only notices, such as of a stalled round, and what MODEX_LOG asks for. One rank of
 * each host holds a descriptor for each of the others; only where its soft limit on open files has
 * no room for those does the library raise it. In the forked child of a process that has called
 * modex_init(), every call that returns a status gives MODEX_BAD_STATE. So does init in a program
 * that a rank starts (give it MODEX_BACKEND=none), and in a second copy of the library in a rank.
 * After its first init the library stays loaded, and so does a plug-in that contains it.
 * Where tasks meet in a folder, rank 0 runs /bin/sh during its first modex_init().
 *
 * Exit. A rank that exits with a handle open waits for the others to end, or makes their round
 * fail. With a non-zero status it waits only briefly. Exiting inside a round ends the job.
 * Before _exit() or exec, see modex_release_launcher().
 */
#ifndef MODEX_H
#define MODEX_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MODEX_API __attribute__((visibility("default")))

#define MODEX_VERSION_MAJOR 1
#define MODEX_VERSION_MINOR 2
#define MODEX_VERSION_PATCH 0

/** A key has 1 to MODEX_KEY_MAX bytes, any but NUL. */
#define MODEX_KEY_MAX 511
/** A card has 0 to MODEX_CARD_MAX bytes (64 MiB). */
#define MODEX_CARD_MAX 67108864

/** One library's membership of the job, with keys of its own. */
typedef struct modex modex_t;
/** One card per rank: the result of an allgather, a broadcast or an all-to-all. */
typedef struct modex_cards modex_cards_t;
/** Settings for modex_init_with(). */
typedef struct modex_options modex_options_t;

/** Borrowed bytes. A card is read-only and aligned to 8 bytes; an empty one has non-NULL data. */
typedef struct {
    const void *data;
    size_t size;
} modex_bytes_t;

/** The numbers never change. Later releases may add more. */
typedef enum {
    MODEX_OK = 0,
    MODEX_NOT_FOUND = 1,       /**< Nothing was published under that key. */
    MODEX_NOT_HERE = 2,        /**< The card was put for another host only. */
    MODEX_INVALID = 3,         /**< A bad argument or environment variable. */
    MODEX_BAD_STATE = 4,       /**< Not now: a round is open, or none is, or we were forked. */
    MODEX_TOO_BIG = 5,         /**< Past a stated limit. */
    MODEX_NO_MEMORY = 6,       /**< Memory or address space ran out. */
    MODEX_SYSTEM = 7,          /**< The system refused something else, such as a descriptor. */
    MODEX_NO_LAUNCHER = 8,     /**< A launcher started this job, but cannot be used. */
    MODEX_LAUNCHER_FAILED = 9, /**< The launcher refused a request or went away. */
    MODEX_CORRUPT = 10,        /**< Received bytes were damaged or malformed. */
    MODEX_TIMED_OUT = 11,      /**< Some rank did not arrive in time. */
    MODEX_PEER_LOST = 12,      /**< A rank, or this host's hub, ended too early. */
    MODEX_MISMATCH = 13,       /**< Ranks were in different rounds. */
    MODEX_DENIED = 14,         /**< The wrong user or job token. */
    MODEX_UNSUPPORTED = 15,    /**< Not offered by this launcher, build or version. */
    MODEX_EXISTS = 16,         /**< That name is published already. */
    MODEX_INTERRUPTED = 17,    /**< The caller's interrupt function ended a wait. */
    MODEX_STATUS_RANGE_ = 0x7fffffff /**< Never returned; keeps later values legal in C++. */
} modex_status_t;

/* ---- Joining and leaving ------------------------------------------------------------------ */

/**
 * Join the job. Collective: it may wait for the other ranks.
 *
 * With no launcher the process is rank 0 of 1. Where a launcher started several tasks but cannot
 * be reached, the call fails with MODEX_NO_LAUNCHER. A process may hold several handles, and may
 * init again after finalize.
 */
MODEX_API modex_status_t modex_init(modex_t **job);

/** As modex_init(). `options` may be NULL, and may be freed once the call returns. */
MODEX_API modex_status_t modex_init_with(modex_t **job, const modex_options_t *options);

/**
 * Leave the job: a round, after any that `job` has begun. Frees `job` and its cards from
 * modex_get() and modex_fetch() whatever it returns, unless another handle has a round open or a
 * subset would outlive the last handle from modex_init(). Only then is the status MODEX_BAD_STATE;
 * after a modex_leave() of another handle it is MODEX_PEER_LOST. NULL is allowed.
 */
MODEX_API modex_status_t modex_finalize(modex_t *job);

/**
 * Say goodbye to the launcher now, as exit() would. Without that, launchers take _exit() or exec
 * for a crash, and kill the other ranks. A later init, but for one with the caller's own allgather,
 * gives MODEX_BAD_STATE if this process had joined through a launcher. An MPI that is running keeps
 * its connection, and one that has yet to start may find none. Not collective.
 *
 * The last modex_finalize() makes this call needless, and leaves a later init possible, except
 * where modex_transport() is "launcher" or an MPI might need the connection: one is loaded, or
 * modex was loaded by dlopen(), and modex_options_set_sole_client() has not ruled that out.
 *
 * @retval MODEX_BAD_STATE  A handle is open.
 */
MODEX_API modex_status_t modex_release_launcher(void);

/**
 * Leave the job at once, with no round, also from inside a begun one. The job fails, and its error
 * names this rank and `reason`, which may be NULL. Frees `job` as modex_finalize() does; the
 * process's other handles fail from now on. The process goes on, and should end soon with a status
 * that is not 0: `modex run` and `modex exec` give it 1.5 s. Where modex_survives(), the rank is
 * lost and the job goes on. NULL is allowed.
 */
MODEX_API void modex_leave(modex_t *job, const char *reason);

/**
 * For bindings, whose cards may outlive the handle: keep those from modex_get() and modex_fetch()
 * valid past finalize or leave, until as many releases as retains. A release is then the only call
 * that may be given `job`. Any thread may call these. NULL is allowed.
 */
MODEX_API void modex_retain(modex_t *job);
MODEX_API void modex_release(modex_t *job);

/**
 * End the whole job with exit status `status`, as far as the launcher passes that on. Its low 8
 * bits count, except that a non-zero status never becomes 0.
 * `message` is printed once, after this rank's number. `job` and `message` may be NULL.
 * Flushes stdio and runs no exit handlers.
 */
MODEX_API void modex_abort(modex_t *job, int status, const char *message) __attribute__((noreturn));

/**
 * Limit each later wait on `job` to `seconds`; 0 means no limit. The default comes from
 * MODEX_TIMEOUT. Among ranks in one round, the first limit to run out counts.
 */
MODEX_API modex_status_t modex_set_timeout(modex_t *job, double seconds);

/** Why this thread's last call failed, as a sentence. Never NULL; valid until its next call. */
MODEX_API const char *modex_error(void);

/** The name of a status, such as "MODEX_NOT_FOUND". Static; never NULL. */
MODEX_API const char *modex_status_name(modex_status_t status);

/** The version of the library in use, such as "1.2.0". Static. */
MODEX_API const char *modex_version(void);

/* ---- Options ------------------------------------------------------------------------------ */

/**
 * The caller's own allgather, as MPI_Allgatherv does it. Rank r gives `sizes[r]` bytes, which may
 * be 0, in `mine`; `all` receives every rank's bytes in rank order with no gaps. Returns 0 on
 * success. Called only on the thread that calls modex, and must not call modex itself.
 */
typedef int (*modex_allgather_fn)(void *context, const void *mine, void *all, const size_t *sizes);

/** Returns true to end a wait. Called only on the thread that waits, and must not call modex. */
typedef bool (*modex_interrupt_fn)(void *context);

/** Make a set of default options. */
MODEX_API modex_status_t modex_options_create(modex_options_t **options);

/** NULL is allowed. */
MODEX_API void modex_options_free(modex_options_t *options);

/** As modex_set_timeout(), for init too. */
MODEX_API modex_status_t modex_options_set_timeout(modex_options_t *options, double seconds);

/**
 * Use this backend alone: "native", "pmix", "pmi2", "pmi1", "slurm", "pals", "torchrun",
 * "rendezvous" or "none". MODEX_BACKEND wins over it. A process has one launcher connection, so its
 * first init decides.
 */
MODEX_API modex_status_t modex_options_set_backend(modex_options_t *options, const char *name);

/**
 * Exchange through `allgather` and leave the launcher alone: for a library inside an MPI program.
 * It must keep working until modex_finalize() returns. With it the begin calls finish their round
 * before they return, and a time-out cannot interrupt the callback.
 */
MODEX_API modex_status_t modex_options_set_allgather(modex_options_t *options, int rank, int size,
                                                     modex_allgather_fn allgather, void *context);

/**
 * Promise that no MPI in this process talks to the launcher by itself, as when the caller is that
 * MPI. Without the promise, init refuses to run before an MPI_Init that it would break; under
 * Slurm's PMI, an MPI that is loaded only later fails in its MPI_Init, and modex says why.
 */
MODEX_API modex_status_t modex_options_set_sole_client(modex_options_t *options, bool sole);

/**
 * Call `interrupt` about ten times a second while a call on the handle or its subsets waits for
 * other ranks, init too. When it returns true, the call gives MODEX_INTERRUPTED. After modex_wait()
 * the round is then still begun, and after a call outside rounds the handle is usable. Any other
 * round has failed: call modex_leave(), or the others may wait for this rank.
 */
MODEX_API modex_status_t modex_options_set_interrupt(modex_options_t *options,
                                                     modex_interrupt_fn interrupt, void *context);

/**
 * Have the job survive a lost rank, as MODEX_SURVIVE=1 does; see "Lost ranks". Every rank must ask,
 * in its first init. That init forks in one rank of each host, for a hub that outlives the rank.
 *
 * Init gives MODEX_UNSUPPORTED where modex_transport() would be "launcher", with the caller's own
 * allgather, and under a `modex run` or `modex exec` that was not asked to survive.
 */
MODEX_API modex_status_t modex_options_set_survive(modex_options_t *options, bool survive);

/* ---- The job ------------------------------------------------------------------------------ */

/*
 * These never block. A NULL handle or an index out of range gives -1 or NULL. Strings and arrays
 * are valid until finalize. A host is a set of ranks that share one table: containers with
 * separate network namespaces count as separate hosts.
 */

MODEX_API int modex_rank(const modex_t *job);
MODEX_API int modex_size(const modex_t *job);
/** This rank's place in modex_local_ranks(). */
MODEX_API int modex_local_rank(const modex_t *job);
/** The place of any rank among the ranks of its host. */
MODEX_API int modex_local_rank_of(const modex_t *job, int rank);
MODEX_API int modex_local_size(const modex_t *job);
/** The modex_local_size() ranks of this host, ascending. */
MODEX_API const int *modex_local_ranks(const modex_t *job);
MODEX_API int modex_host_count(const modex_t *job);
/** The host of `rank`. Hosts are numbered from 0 in the order of their lowest ranks. */
MODEX_API int modex_host_of(const modex_t *job, int rank);
MODEX_API const char *modex_host_name(const modex_t *job, int host);
/** 16 hex digits: the same on every rank, random for each job, and no secret. */
MODEX_API const char *modex_job_id(const modex_t *job);
/** Which program of the launcher's command line this rank runs; 0 where it does not say. */
MODEX_API int modex_appnum(const modex_t *job);
/** "callback", or a name from modex_options_set_backend(). */
MODEX_API const char *modex_backend(const modex_t *job);
/** How the hosts reach each other: "tcp", "launcher", or "none" on one host. */
MODEX_API const char *modex_transport(const modex_t *job);

/* ---- Subsets ------------------------------------------------------------------------------ */

/**
 * Make a handle over `count` distinct ranks of `job`, the caller among them. They all give the same
 * list and `name` (a key, or NULL), and the others do nothing. Waits for no other rank.
 *
 * In `*subset`, `ranks[i]` is rank i, and every call works as on a job of that size, with keys and
 * notes of its own. Its rounds have their own order, and may be open beside those of other handles.
 * Errors name ranks by their number in the whole job. End it with modex_finalize().
 *
 * @retval MODEX_EXISTS       This process has such a subset open; use another name.
 * @retval MODEX_UNSUPPORTED  It spans hosts, and modex_transport() is "launcher".
 */
MODEX_API modex_status_t modex_subset(modex_t *job, const int *ranks, int count, const char *name,
                                      modex_t **subset);

/** The number in the whole job of a handle's `rank`; -1 for none. */
MODEX_API int modex_job_rank(const modex_t *job, int rank);

/* ---- Lost ranks --------------------------------------------------------------------------- */

/*
 * In a job that survives them, a rank is lost if it ends with a handle open, calls modex_leave(),
 * or is on a host that is lost. It never returns. The job still ends by modex_abort(), by a rank
 * that dies before its init is over, and with the host of rank 0. Under Slurm a host is lost with
 * its last task, unless "srun modex exec --survive" starts the ranks.
 *
 * A round on a handle with a lost rank gives MODEX_PEER_LOST, without waiting for the other ranks.
 * Each round fails on all survivors or on none. Such a handle makes no further round but
 * modex_shrink() and modex_finalize(), which go on among the survivors. Its other calls still work,
 * but a wait that the loss could make endless gives MODEX_PEER_LOST: for an absent note or name,
 * and for a card of a rank that is lost or in modex_shrink(). Handles without that rank are
 * unharmed. Where the job itself has failed, modex_lost() and modex_shrink() fail like any call.
 */

/** Whether the job survives a lost rank. Never blocks. */
MODEX_API bool modex_survives(const modex_t *job);

/**
 * List the lost ranks of `job` in the order of their loss, which is the same on every rank; one
 * rank may have heard of more than another. Not collective, and allowed while a round is open.
 * `*ranks` is valid until the handle's next modex_lost(), modex_shrink() or finalize.
 */
MODEX_API modex_status_t modex_lost(modex_t *job, const int **ranks, int *count);

/**
 * Make a subset of the ranks of `job` that are not lost, in their order. Every one of them must
 * call it, and all get the same subset, whichever ranks die meanwhile. One that dies late may be in
 * it; its first round then fails, and it can be shrunk in turn.
 *
 * It may be called before modex has heard of a death, and while other ranks are still in a round
 * that the death will fail. `job` stays open, and is finalized as ever.
 *
 * @retval MODEX_UNSUPPORTED  The job does not survive a lost rank.
 */
MODEX_API modex_status_t modex_shrink(modex_t *job, modex_t **survivors);

/* ---- Cards by name ------------------------------------------------------------------------ */

/**
 * Publish a copy of `data` under `key` at the next fence that begins. Never blocks. The last put
 * wins. `data` may be NULL if `size` is 0.
 */
MODEX_API modex_status_t modex_put(modex_t *job, const char *key, const void *data, size_t size);

/** As modex_put(), for this host only: the bytes never leave it. */
MODEX_API modex_status_t modex_put_local(modex_t *job, const char *key, const void *data,
                                         size_t size);

/** A round that makes every rank's puts readable. With nothing put, it is a barrier. */
MODEX_API modex_status_t modex_fence(modex_t *job);

/**
 * Look up the card that `rank`, which may be the caller, put under `key` before the last fence.
 * Constant time, with no copy and no system call. `*card` stays valid and unchanged until
 * finalize, also when the key is put again.
 *
 * @retval MODEX_NOT_FOUND  Never published; `job` remains usable.
 * @retval MODEX_NOT_HERE   Put for another host only; `job` remains usable.
 */
MODEX_API modex_status_t modex_get(modex_t *job, int rank, const char *key, modex_bytes_t *card);

/* ---- One card per rank -------------------------------------------------------------------- */

/** A round in which every rank gives one card, of any size, and receives all. */
MODEX_API modex_status_t modex_allgather(modex_t *job, const void *data, size_t size,
                                         modex_cards_t **cards);

/**
 * A round that sends the card of `root` to all: read it with modex_card(*cards, root). The other
 * ranks' `data` and `size` are ignored, and their cards are empty.
 */
MODEX_API modex_status_t modex_broadcast(modex_t *job, int root, const void *data, size_t size,
                                         modex_cards_t **cards);

/**
 * A round that sends `pieces[r]` to rank r, for all modex_size() ranks. modex_card(*cards, r) is
 * then what rank r sent to the caller.
 */
MODEX_API modex_status_t modex_alltoall(modex_t *job, const modex_bytes_t *pieces,
                                        modex_cards_t **cards);

/** Valid until modex_cards_free(), even after finalize. A bad rank gives {NULL, 0}. */
MODEX_API modex_bytes_t modex_card(const modex_cards_t *cards, int rank);

/** Not collective; any thread may call it. NULL is allowed. */
MODEX_API void modex_cards_free(modex_cards_t *cards);

/* ---- Rounds in two halves ----------------------------------------------------------------- */

/**
 * Begin a fence without waiting. It advances with no further call, and matches modex_fence() on
 * other ranks. Until modex_test() or modex_wait() ends it, gets see the earlier fences and puts
 * go to the next one. Where modex_transport() is "launcher" and an MPI in this process has yet to
 * start, the round ends within the call, since both would use one connection.
 */
MODEX_API modex_status_t modex_fence_begin(modex_t *job);

/** Begin an allgather of a copy of `data`, in the same way. */
MODEX_API modex_status_t modex_allgather_begin(modex_t *job, const void *data, size_t size);

/**
 * Wait for the begun round and end it. An allgather's result goes to `*cards`, and a fence sets
 * that to NULL. With `cards` NULL the result is dropped.
 */
MODEX_API modex_status_t modex_wait(modex_t *job, modex_cards_t **cards);

/**
 * As modex_wait() if the round is over, and then sets `*done`. Otherwise clears `*done` and
 * returns MODEX_OK at once. Testing never makes a round fail, but the handle's time-out still runs.
 */
MODEX_API modex_status_t modex_test(modex_t *job, bool *done, modex_cards_t **cards);

/**
 * A descriptor that polls readable while a begun round is over and not yet ended. It is the same
 * from the handle's first begin until finalize, and -1 before. Never read or close it.
 *
 * Where modex_survives(), it is there from the start. It is then also readable from the loss of a
 * rank of `job` until the next modex_lost() or modex_shrink(), and once the job has failed.
 */
MODEX_API int modex_poll_fd(const modex_t *job);

/* ---- Outside rounds ----------------------------------------------------------------------- */

/*
 * These are not collective. They wait for one answer, and give MODEX_BAD_STATE while a round is
 * open. What they return is valid until the handle's next such call, or finalize.
 */

/** Show a copy of `data` to this host's ranks at once, with no fence. The last post wins. */
MODEX_API modex_status_t modex_note_post(modex_t *job, const char *key, const void *data,
                                         size_t size);

/**
 * Read a note of this host. An absent one is MODEX_NOT_FOUND; with `wait`, only once no rank is
 * left that could post it. One that is late is MODEX_TIMED_OUT, and the handle stays usable.
 */
MODEX_API modex_status_t modex_note_read(modex_t *job, const char *key, bool wait,
                                         modex_bytes_t *note);

/**
 * Make a copy of `data` readable by modex_fetch(), at once and with no fence. Hosts keep copies, so
 * a rank publishes a key once (MODEX_EXISTS). These keys are apart from those of modex_put().
 */
MODEX_API modex_status_t modex_publish(modex_t *job, const char *key, const void *data,
                                       size_t size);

/**
 * Get the card that `rank` has published. It crosses the network once for each host that asks.
 * `*card` stays valid until finalize.
 *
 * @retval MODEX_NOT_FOUND    Absent; with `wait`, only once `rank` has ended or is in finalize.
 * @retval MODEX_TIMED_OUT    Late. The handle stays usable.
 * @retval MODEX_UNSUPPORTED  `rank` is on another host, and modex_transport() is "launcher".
 */
MODEX_API modex_status_t modex_fetch(modex_t *job, int rank, const char *key, bool wait,
                                     modex_bytes_t *card);

/**
 * The job's name service, as MPI_Publish_name uses it; all handles share it. Where
 * modex_transport() is "launcher" it is the launcher's, which limits lengths, takes no NUL, cannot
 * wait, and may lack one (MODEX_UNSUPPORTED).
 */
MODEX_API modex_status_t modex_name_publish(modex_t *job, const char *name, const char *value);
MODEX_API modex_status_t modex_name_lookup(modex_t *job, const char *name, const char **value);
MODEX_API modex_status_t modex_name_unpublish(modex_t *job, const char *name);

/** The same for a value of any bytes. A look-up that waits too long is MODEX_TIMED_OUT. */
MODEX_API modex_status_t modex_name_publish_bytes(modex_t *job, const char *name, const void *data,
                                                  size_t size);
MODEX_API modex_status_t modex_name_lookup_bytes(modex_t *job, const char *name, bool wait,
                                                 modex_bytes_t *value);

#ifdef __cplusplus
}
#endif

#endif
