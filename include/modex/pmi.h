/**
 * PMI-1, as modex's libpmi.so.0 offers it. Names, numbers and signatures are those of Slurm's
 * library of the same name.
 *
 * Every function returns PMI_SUCCESS or an error code, and needs PMI_Init() first unless it says
 * otherwise. Lengths count the closing NUL. A buffer that is too small gives
 * PMI_ERR_INVALID_LENGTH and is left untouched. Call from one thread at a time.
 */
#ifndef MODEX_PMI_H
#define MODEX_PMI_H

#ifdef __cplusplus
extern "C" {
#endif

#define PMI_SUCCESS 0
#define PMI_FAIL (-1)
#define PMI_ERR_INIT 1
#define PMI_ERR_NOMEM 2
#define PMI_ERR_INVALID_ARG 3
#define PMI_ERR_INVALID_KEY 4
#define PMI_ERR_INVALID_KEY_LENGTH 5
#define PMI_ERR_INVALID_VAL 6
#define PMI_ERR_INVALID_VAL_LENGTH 7
#define PMI_ERR_INVALID_LENGTH 8
#define PMI_ERR_INVALID_NUM_ARGS 9
#define PMI_ERR_INVALID_ARGS 10
#define PMI_ERR_INVALID_NUM_PARSED 11
#define PMI_ERR_INVALID_KEYVALP 12
#define PMI_ERR_INVALID_SIZE 13
#define PMI_ERR_INVALID_KVS 14

typedef int PMI_BOOL;
#define PMI_TRUE 1
#define PMI_FALSE 0

typedef struct PMI_keyval_t {
    char *key;
    char *val;
} PMI_keyval_t;

/* ---- Joining and leaving ------------------------------------------------------------------ */

/** Collective. Calls nest: the last PMI_Finalize() leaves the job. */
int PMI_Init(int *spawned);
/** At any time. */
int PMI_Initialized(PMI_BOOL *initialized);
/** Collective. */
int PMI_Finalize(void);
/** Ends the whole job, at any time. Never returns. */
int PMI_Abort(int exit_code, const char message[]);

/* ---- The job ------------------------------------------------------------------------------ */

int PMI_Get_rank(int *rank);
int PMI_Get_size(int *size);
/** How many processes there is room for; at least the size of the job. */
int PMI_Get_universe_size(int *size);
int PMI_Get_appnum(int *appnum);
/** The clique is the ranks of this host, ascending. */
int PMI_Get_clique_size(int *size);
int PMI_Get_clique_ranks(int ranks[], int length);
/** Both give the name of the job's key-value space. */
int PMI_Get_id(char id[], int length);
int PMI_Get_kvs_domain_id(char id[], int length);

/* ---- Limits, at any time ------------------------------------------------------------------ */

int PMI_Get_id_length_max(int *length);
int PMI_KVS_Get_name_length_max(int *length);
int PMI_KVS_Get_key_length_max(int *length);
/** 64 KiB, a size for callers' buffers. Values of up to 64 MiB work all the same. */
int PMI_KVS_Get_value_length_max(int *length);

/* ---- The key-value space ------------------------------------------------------------------ */

int PMI_KVS_Get_my_name(char kvsname[], int length);
/** Readable after the next barrier. Keys and values may hold any character. */
int PMI_KVS_Put(const char kvsname[], const char key[], const char value[]);
/** Only checks its argument: the barrier sends what was put. */
int PMI_KVS_Commit(const char kvsname[]);
int PMI_Barrier(void);
/** An absent key gives PMI_FAIL at once. "PMI_process_mapping" needs no put and no barrier. */
int PMI_KVS_Get(const char kvsname[], const char key[], char value[], int length);
/** Walk the pairs in no set order. An empty key marks the end. Start again after a barrier. */
int PMI_KVS_Iter_first(const char kvsname[], char key[], int key_length, char value[],
                       int value_length);
int PMI_KVS_Iter_next(const char kvsname[], char key[], int key_length, char value[],
                      int value_length);

/* ---- Names. A port has at most 255 characters, and `port` must have room for that. -------- */

int PMI_Publish_name(const char service[], const char port[]);
int PMI_Lookup_name(const char service[], char port[]);
int PMI_Unpublish_name(const char service[]);

/* ---- Command-line options, at any time. This library has none, so these find none. -------- */

int PMI_Parse_option(int count, char *arguments[], int *parsed, PMI_keyval_t **keyvals, int *size);
/* C++ before 17 has no such pointer to an array. */
__extension__ int PMI_Args_to_keyval(int *argc, char *((*argv)[]), PMI_keyval_t **keyvals,
                                     int *size);
int PMI_Free_keyvals(PMI_keyval_t keyvals[], int size);
int PMI_Get_options(char *text, int *length);

/* ---- Spawning ----------------------------------------------------------------------------- */

/** Needs `modex run` or `modex exec`. The info keys are `wdir`, `path` and `host`. */
int PMI_Spawn_multiple(int count, const char *commands[], const char **argvs[],
                       const int maxprocs[], const int info_sizes[], const PMI_keyval_t *infos[],
                       int preput_size, const PMI_keyval_t preputs[], int errors[]);

/* ---- Not supported: these say so on standard error and return PMI_FAIL. ------------------- */

int PMI_KVS_Create(char kvsname[], int length);
int PMI_KVS_Destroy(const char kvsname[]);

#ifdef __cplusplus
}
#endif

#endif
