/**
 * PMI-2, as modex's libpmi2.so.0 offers it. Names, numbers and signatures are those of Slurm's
 * library of the same name.
 *
 * Every function returns PMI2_SUCCESS or an error code, and needs PMI2_Init() first unless it says
 * otherwise. The size of a buffer counts the closing NUL. A buffer that is too small gives
 * PMI2_ERR_INVALID_LENGTH and is left untouched. Call from one thread at a time.
 */
#ifndef MODEX_PMI2_H
#define MODEX_PMI2_H

#ifdef __cplusplus
extern "C" {
#endif

#define PMI2_MAX_KEYLEN 256
/** Sizes for callers' buffers. Values of up to 64 MiB work all the same. */
#define PMI2_MAX_VALLEN 65536
#define PMI2_MAX_ATTRVALUE 65536
#define PMI2_ID_NULL (-1)

#define PMI2_SUCCESS 0
#define PMI2_FAIL (-1)
#define PMI2_ERR_INIT 1
#define PMI2_ERR_NOMEM 2
#define PMI2_ERR_INVALID_ARG 3
#define PMI2_ERR_INVALID_KEY 4
#define PMI2_ERR_INVALID_KEY_LENGTH 5
#define PMI2_ERR_INVALID_VAL 6
#define PMI2_ERR_INVALID_VAL_LENGTH 7
#define PMI2_ERR_INVALID_LENGTH 8
#define PMI2_ERR_INVALID_NUM_ARGS 9
#define PMI2_ERR_INVALID_ARGS 10
#define PMI2_ERR_INVALID_NUM_PARSED 11
#define PMI2_ERR_INVALID_KEYVALP 12
#define PMI2_ERR_INVALID_SIZE 13
#define PMI2_ERR_OTHER 14

/** Only PMI2_Job_Spawn() looks inside the first, as Slurm's pmi2.h defines it. */
struct MPID_Info;
typedef struct PMI2_Connect_comm PMI2_Connect_comm_t;

/* ---- Joining and leaving ------------------------------------------------------------------ */

/** Collective. Calls nest: the last PMI2_Finalize() leaves the job. */
int PMI2_Init(int *spawned, int *size, int *rank, int *appnum);
/** At any time. Returns 1 or 0, not a code. */
int PMI2_Initialized(void);
/** Collective. */
int PMI2_Finalize(void);
/** Ends the whole job with status 1, at any time and whatever `whole_job` is. Never returns. */
int PMI2_Abort(int whole_job, const char message[]);

/* ---- The job ------------------------------------------------------------------------------ */

int PMI2_Job_GetId(char id[], int size);
int PMI2_Job_GetRank(int *rank);
/** The size of the whole job, as Slurm's library gives it. */
int PMI2_Info_GetSize(int *size);

/* ---- The key-value space ------------------------------------------------------------------ */

/** Readable after the next fence. Keys and values may hold any character. */
int PMI2_KVS_Put(const char key[], const char value[]);
/** Also a barrier. */
int PMI2_KVS_Fence(void);
/**
 * `job_id` is this job's, empty or NULL. `source` is the rank that put the key, or PMI2_ID_NULL;
 * a wrong one does no harm. `*length` becomes the value's strlen(), negated if it does not fit.
 * An absent key gives PMI2_ERR_OTHER at once.
 */
int PMI2_KVS_Get(const char *job_id, int source, const char key[], char value[], int size,
                 int *length);

#define HAVE_PMIX_RING 1
/** Collective. Gives the values of the ranks before and after this one, wrapping around. */
int PMIX_Ring(const char value[], int *rank, int *ranks, char left[], char right[], int size);

/* ---- Attributes. An absent one clears `*found`. An array is numbers between commas. ------- */

/** Readable on this host at once, with no fence. */
int PMI2_Info_PutNodeAttr(const char name[], const char value[]);
/** With `wait`, blocks until it is put. "localRanks" and "localRanksCount" need no put. */
int PMI2_Info_GetNodeAttr(const char name[], char value[], int size, int *found, int wait);
int PMI2_Info_GetNodeAttrIntArray(const char name[], int array[], int capacity, int *count,
                                  int *found);
/** "PMI_process_mapping" or "universeSize". */
int PMI2_Info_GetJobAttr(const char name[], char value[], int size, int *found);
int PMI2_Info_GetJobAttrIntArray(const char name[], int array[], int capacity, int *count,
                                 int *found);

/* ---- Names -------------------------------------------------------------------------------- */

int PMI2_Nameserv_publish(const char service[], const struct MPID_Info *info, const char port[]);
int PMI2_Nameserv_lookup(const char service[], const struct MPID_Info *info, char port[], int size);
int PMI2_Nameserv_unpublish(const char service[], const struct MPID_Info *info);

/* ---- Spawning ----------------------------------------------------------------------------- */

/**
 * Needs `modex run` or `modex exec`. The info keys are `wdir`, `path` and `host`.
 *
 * `infos` has a pointer to an array for each program. In Slurm's form those are arrays of
 * `struct MPID_Info`, and `preputs` is an array of pointers to it. In MPICH's, all are arrays of
 * `struct { const char *key, *val; }`, and the first key must be printable ASCII.
 */
int PMI2_Job_Spawn(int count, const char *commands[], int argcs[], const char **argvs[],
                   const int maxprocs[], const int info_sizes[], const void *infos, int preput_size,
                   const void *preputs, char job_id[], int job_id_size, int errors[]);

/* ---- Not supported: these say so on standard error and return PMI2_ERR_OTHER. ------------- */

int PMI2_Job_Connect(const char job_id[], PMI2_Connect_comm_t *connection);
int PMI2_Job_Disconnect(const char job_id[]);

#ifdef __cplusplus
}
#endif

#endif
