/* libpmi.so.0 */
#include "format/pmi_attribute.h"
#include "shim/kvs.h"
#include "shim/shim.h"
#include "shim/spawn.h"

enum {
    NAME_SIZE = 256,
    VALUE_SIZE = 65536, /* even: MPICH's family cuts values wrongly at an odd limit */
    PORT_SIZE = 256,    /* MPICH's MPI_MAX_PORT_NAME; PMI_Lookup_name is told no size */
};

static size_t next_pair; /* of PMI_KVS_Iter_next */

static int give_constant(int *out, int number)
{
    if (!out)
        return PMI_ERR_INVALID_ARG;
    *out = number;
    return PMI_SUCCESS;
}

int PMI_Init(int *spawned)
{
    int code = spawned ? mdx_shim_open() : PMI_ERR_INVALID_ARG;
    if (code == PMI_SUCCESS)
        *spawned = mdx_shim_is_spawned() ? PMI_TRUE : PMI_FALSE;
    return code;
}

int PMI_Initialized(PMI_BOOL *initialized)
{
    return give_constant(initialized, mdx_shim.job ? PMI_TRUE : PMI_FALSE);
}

int PMI_Finalize(void)
{
    return mdx_shim_close();
}

int PMI_Abort(int exit_code, const char message[])
{
    modex_abort(mdx_shim.job, exit_code, message);
}

int PMI_Get_rank(int *rank)
{
    return mdx_shim_give_number(rank, modex_rank(mdx_shim.job));
}

int PMI_Get_size(int *size)
{
    return mdx_shim_give_number(size, modex_size(mdx_shim.job));
}

int PMI_Get_universe_size(int *size)
{
    return mdx_shim_give_number(size, mdx_shim.job ? mdx_shim_universe() : 0);
}

int PMI_Get_appnum(int *appnum)
{
    return mdx_shim_give_number(appnum, modex_appnum(mdx_shim.job));
}

int PMI_Get_clique_size(int *size)
{
    return mdx_shim_give_number(size, modex_local_size(mdx_shim.job));
}

int PMI_Get_clique_ranks(int ranks[], int length)
{
    if (!mdx_shim.job)
        return PMI_ERR_INIT;
    if (!ranks)
        return PMI_ERR_INVALID_ARG;
    int count = modex_local_size(mdx_shim.job);
    if (length < count)
        return PMI_ERR_INVALID_LENGTH;
    memcpy(ranks, modex_local_ranks(mdx_shim.job), (size_t)count * sizeof *ranks);
    return PMI_SUCCESS;
}

int PMI_Get_id(char id[], int length)
{
    return mdx_shim_give_id(id, length);
}

int PMI_Get_kvs_domain_id(char id[], int length)
{
    return mdx_shim_give_id(id, length);
}

int PMI_Get_id_length_max(int *length)
{
    return give_constant(length, NAME_SIZE);
}

int PMI_KVS_Get_name_length_max(int *length)
{
    return give_constant(length, NAME_SIZE);
}

int PMI_KVS_Get_key_length_max(int *length)
{
    return give_constant(length, MDX_KVS_KEY_SIZE);
}

int PMI_KVS_Get_value_length_max(int *length)
{
    return give_constant(length, VALUE_SIZE);
}

int PMI_KVS_Get_my_name(char kvsname[], int length)
{
    return mdx_shim_give_id(kvsname, length);
}

static int check_space(const char *kvsname)
{
    if (!mdx_shim.job)
        return PMI_ERR_INIT;
    bool ours = kvsname && strcmp(kvsname, modex_job_id(mdx_shim.job)) == 0;
    return ours ? PMI_SUCCESS : PMI_ERR_INVALID_KVS;
}

int PMI_KVS_Put(const char kvsname[], const char key[], const char value[])
{
    int code = check_space(kvsname);
    return code == PMI_SUCCESS ? mdx_shim_put(key, value) : code;
}

int PMI_KVS_Commit(const char kvsname[])
{
    return check_space(kvsname);
}

int PMI_Barrier(void)
{
    return mdx_shim_fence();
}

static int give_mapping(char *value, int length)
{
    struct mdx_buffer mapping = {0};
    mdx_shim_mapping(&mapping);
    int code = mapping.failed      ? PMI_ERR_NOMEM
               : mapping.size == 0 ? PMI_FAIL
                                   : mdx_shim_give_text(value, length, mdx_buffer_span(&mapping));
    mdx_buffer_free(&mapping);
    return code;
}

int PMI_KVS_Get(const char kvsname[], const char key[], char value[], int length)
{
    int code = check_space(kvsname);
    if (code != PMI_SUCCESS)
        return code;
    if (!value)
        return PMI_ERR_INVALID_VAL;
    if (key && strcmp(key, MDX_MAPPING_KEY) == 0)
        return give_mapping(value, length);
    struct mdx_span found;
    code = mdx_shim_get(key, -1, &found);
    return code == PMI_SUCCESS ? mdx_shim_give_text(value, length, found) : code;
}

int PMI_KVS_Iter_first(const char kvsname[], char key[], int key_length, char value[],
                       int value_length)
{
    next_pair = 0;
    return PMI_KVS_Iter_next(kvsname, key, key_length, value, value_length);
}

int PMI_KVS_Iter_next(const char kvsname[], char key[], int key_length, char value[],
                      int value_length)
{
    struct mdx_span found_key;
    struct mdx_span found_value;
    int code = check_space(kvsname);
    if (code == PMI_SUCCESS)
        code = mdx_shim_seek(&next_pair, &found_key, &found_value);
    if (code == PMI_SUCCESS)
        code = mdx_shim_give_text(key, key_length, found_key);
    if (code == PMI_SUCCESS)
        code = mdx_shim_give_text(value, value_length, found_value);
    next_pair += code == PMI_SUCCESS; /* after a failure, larger buffers get the same pair */
    return code;
}

int PMI_Publish_name(const char service[], const char port[])
{
    if (port && strlen(port) >= PORT_SIZE)
        return PMI_ERR_INVALID_VAL_LENGTH;
    return mdx_shim_publish(service, port);
}

int PMI_Lookup_name(const char service[], char port[])
{
    return mdx_shim_lookup(service, port, PORT_SIZE);
}

int PMI_Unpublish_name(const char service[])
{
    return mdx_shim_unpublish(service);
}

/* The signatures are fixed, whatever we leave unread or unwritten. */
/* NOLINTBEGIN(readability-non-const-parameter) */

static int give_no_keyvals(PMI_keyval_t **keyvals, int *size)
{
    if (!keyvals)
        return PMI_ERR_INVALID_KEYVALP;
    if (!size)
        return PMI_ERR_INVALID_SIZE;
    *keyvals = NULL;
    *size = 0;
    return PMI_SUCCESS;
}

int PMI_Parse_option(int count, char *arguments[], int *parsed, PMI_keyval_t **keyvals, int *size)
{
    (void)count, (void)arguments;
    if (!parsed)
        return PMI_ERR_INVALID_NUM_PARSED;
    *parsed = 0;
    return give_no_keyvals(keyvals, size);
}

int PMI_Args_to_keyval(int *argc, char *((*argv)[]), PMI_keyval_t **keyvals, int *size)
{
    (void)argc, (void)argv;
    return give_no_keyvals(keyvals, size);
}

int PMI_Free_keyvals(PMI_keyval_t keyvals[], int size)
{
    (void)keyvals;
    return size == 0 ? PMI_SUCCESS : PMI_ERR_INVALID_ARG;
}

int PMI_Get_options(char *text, int *length)
{
    if (!length)
        return PMI_ERR_INVALID_ARG;
    int code = mdx_shim_give_text(text, *length, mdx_text(""));
    *length = 1;
    return code;
}

int PMI_KVS_Create(char kvsname[], int length)
{
    (void)kvsname, (void)length;
    mdx_shim_refuse(__func__);
    return PMI_FAIL;
}

int PMI_KVS_Destroy(const char kvsname[])
{
    (void)kvsname;
    mdx_shim_refuse(__func__);
    return PMI_FAIL;
}

struct pairs {
    const PMI_keyval_t **infos, *preputs;
};

static bool read_pair(const void *source, int program, int index, const char **key,
                      const char **value)
{
    const struct pairs *pairs = source;
    const PMI_keyval_t *list = program < 0    ? pairs->preputs
                               : pairs->infos ? pairs->infos[program]
                                              : NULL;
    *key = list ? list[index].key : NULL;
    *value = list ? list[index].val : NULL;
    return *key && *value;
}

int PMI_Spawn_multiple(int count, const char *commands[], const char **argvs[],
                       const int maxprocs[], const int info_sizes[], const PMI_keyval_t *infos[],
                       int preput_size, const PMI_keyval_t preputs[], int errors[])
{
    return mdx_shim_spawn(
        &(struct mdx_shim_spawn){count, commands, argvs, NULL, maxprocs, info_sizes, preput_size,
                                 read_pair, &(struct pairs){infos, preputs}, .errors = errors});
}

/* NOLINTEND(readability-non-const-parameter) */
