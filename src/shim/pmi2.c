/* libpmi2.so.0 */
#include "base/text.h"
#include "format/pmi_attribute.h"
#include "shim/kvs.h"
#include "shim/shim.h"
#include "shim/spawn.h"

#include <limits.h>
#include <modex/pmi2.h>
#include <sys/uio.h>
#include <unistd.h>

_Static_assert(PMI2_MAX_KEYLEN == MDX_KVS_KEY_SIZE, "the header states the limit on keys");

/* Slurm's library reports a failed request so, and never as PMI2_FAIL. */
static int as_pmi2(int code)
{
    return code == PMI_FAIL ? PMI2_ERR_OTHER : code;
}

int PMI2_Init(int *spawned, int *size, int *rank, int *appnum)
{
    if (!spawned || !size || !rank || !appnum)
        return PMI2_ERR_INVALID_ARG;
    int code = mdx_shim_open();
    if (code != PMI_SUCCESS)
        return as_pmi2(code);
    *spawned = mdx_shim_is_spawned();
    *size = modex_size(mdx_shim.job);
    *rank = modex_rank(mdx_shim.job);
    *appnum = modex_appnum(mdx_shim.job);
    return PMI2_SUCCESS;
}

int PMI2_Initialized(void)
{
    return mdx_shim.job != NULL;
}

int PMI2_Finalize(void)
{
    return as_pmi2(mdx_shim_close());
}

int PMI2_Abort(int whole_job, const char message[])
{
    (void)whole_job; /* the others could never finish a fence without this rank */
    modex_abort(mdx_shim.job, 1, message);
}

int PMI2_Job_GetId(char id[], int size)
{
    return mdx_shim_give_id(id, size);
}

int PMI2_Job_GetRank(int *rank)
{
    return mdx_shim_give_number(rank, modex_rank(mdx_shim.job));
}

int PMI2_Info_GetSize(int *size)
{
    return mdx_shim_give_number(size, modex_size(mdx_shim.job));
}

int PMI2_KVS_Put(const char key[], const char value[])
{
    return as_pmi2(mdx_shim_put(key, value));
}

int PMI2_KVS_Fence(void)
{
    return as_pmi2(mdx_shim_fence());
}

int PMI2_KVS_Get(const char *job_id, int source, const char key[], char value[], int size,
                 int *length)
{
    if (!mdx_shim.job)
        return PMI2_ERR_INIT;
    if (!length || (job_id && *job_id && strcmp(job_id, modex_job_id(mdx_shim.job)) != 0))
        return PMI2_ERR_INVALID_ARG;
    struct mdx_span found;
    int code = mdx_shim_get(key, source, &found);
    if (code != PMI_SUCCESS)
        return as_pmi2(code);
    code = mdx_shim_give_text(value, size, found);
    *length = code == PMI_SUCCESS ? (int)found.size : -(int)found.size;
    return code;
}

static int give_card(char *out, int size, const modex_cards_t *cards, int rank)
{
    modex_bytes_t card = modex_card(cards, rank);
    return mdx_shim_give_text(out, size, mdx_span(card.data, card.size));
}

int PMIX_Ring(const char value[], int *rank, int *ranks, char left[], char right[], int size)
{
    if (!mdx_shim.job)
        return PMI2_ERR_INIT;
    if (!value || !rank || !ranks || !left || !right)
        return PMI2_ERR_INVALID_ARG;
    modex_cards_t *cards;
    int code = mdx_shim_code(modex_allgather(mdx_shim.job, value, strlen(value), &cards));
    if (code != PMI_SUCCESS)
        return as_pmi2(code);
    *rank = modex_rank(mdx_shim.job);
    *ranks = modex_size(mdx_shim.job);
    code = give_card(left, size, cards, (*rank + *ranks - 1) % *ranks);
    if (code == PMI_SUCCESS)
        code = give_card(right, size, cards, (*rank + 1) % *ranks);
    modex_cards_free(cards);
    return code;
}

int PMI2_Info_PutNodeAttr(const char name[], const char value[])
{
    int code = mdx_shim_check_pair(name, value);
    if (code == PMI_SUCCESS)
        code = mdx_shim_code(modex_note_post(mdx_shim.job, name, value, strlen(value)));
    return as_pmi2(code);
}

/* An attribute as text. The two readers below hand it over and free it. */
struct attribute {
    int code;
    bool found;
    struct mdx_buffer text;
};

static void read_note(struct attribute *attribute, const char *name, bool wait)
{
    modex_bytes_t note;
    modex_status_t status = modex_note_read(mdx_shim.job, name, wait, &note);
    if (status == MODEX_OK)
        mdx_write(&attribute->text, mdx_span(note.data, note.size));
    else if (status == MODEX_NOT_FOUND)
        attribute->found = false;
    else
        attribute->code = as_pmi2(mdx_shim_code(status));
}

static struct attribute node_attribute(const char *name, bool wait)
{
    struct attribute attribute = {.code = mdx_shim_check_key(name), .found = true};
    if (attribute.code == PMI_SUCCESS &&
        !mdx_pmi_node_attribute(&attribute.text, mdx_text(name), modex_local_ranks(mdx_shim.job),
                                modex_local_size(mdx_shim.job)))
        read_note(&attribute, name, wait);
    return attribute;
}

static struct attribute job_attribute(const char *name)
{
    struct attribute attribute = {.code = mdx_shim_check_key(name)};
    if (attribute.code != PMI_SUCCESS)
        return attribute;
    struct mdx_buffer mapping = {0};
    if (strcmp(name, MDX_MAPPING_KEY) == 0)
        mdx_shim_mapping(&mapping);
    attribute.found = mdx_pmi_job_attribute(&attribute.text, mdx_text(name), mdx_shim_universe(),
                                            mdx_buffer_span(&mapping));
    attribute.text.failed |= mapping.failed;
    mdx_buffer_free(&mapping);
    return attribute;
}

static int give_found(const struct attribute *attribute, int *found)
{
    if (attribute->code != PMI_SUCCESS)
        return attribute->code;
    if (attribute->text.failed)
        return PMI2_ERR_NOMEM;
    return mdx_shim_give_number(found, attribute->found);
}

static int give_as_text(struct attribute attribute, char *value, int size, int *found)
{
    int code = give_found(&attribute, found);
    if (code == PMI_SUCCESS && attribute.found)
        code = mdx_shim_give_text(value, size, mdx_buffer_span(&attribute.text));
    mdx_buffer_free(&attribute.text);
    return code;
}

/* How many numbers `text` holds, or -1 if it is no list of them. `array` may be NULL. */
static int parse_numbers(struct mdx_span text, int *array)
{
    int count = 0;
    for (int number; text.size > 0; count++) {
        if (!mdx_parse_int(mdx_read_token(&text, ','), INT_MIN, INT_MAX, &number))
            return -1;
        if (array)
            array[count] = number;
    }
    return count;
}

static int give_numbers(struct mdx_span text, int *array, int capacity, int *count)
{
    if (!array || !count)
        return PMI2_ERR_INVALID_ARG;
    int needed = parse_numbers(text, NULL);
    if (needed < 0)
        return PMI2_ERR_INVALID_VAL;
    if (needed > capacity)
        return PMI2_ERR_INVALID_LENGTH;
    *count = parse_numbers(text, array);
    return PMI2_SUCCESS;
}

static int give_as_array(struct attribute attribute, int *array, int capacity, int *count,
                         int *found)
{
    int code = give_found(&attribute, found);
    if (code == PMI_SUCCESS && attribute.found)
        code = give_numbers(mdx_buffer_span(&attribute.text), array, capacity, count);
    mdx_buffer_free(&attribute.text);
    return code;
}

int PMI2_Info_GetNodeAttr(const char name[], char value[], int size, int *found, int wait)
{
    return give_as_text(node_attribute(name, wait), value, size, found);
}

int PMI2_Info_GetNodeAttrIntArray(const char name[], int array[], int capacity, int *count,
                                  int *found)
{
    return give_as_array(node_attribute(name, false), array, capacity, count, found);
}

int PMI2_Info_GetJobAttr(const char name[], char value[], int size, int *found)
{
    return give_as_text(job_attribute(name), value, size, found);
}

int PMI2_Info_GetJobAttrIntArray(const char name[], int array[], int capacity, int *count,
                                 int *found)
{
    return give_as_array(job_attribute(name), array, capacity, count, found);
}

int PMI2_Nameserv_publish(const char service[], const struct MPID_Info *info, const char port[])
{
    (void)info;
    return as_pmi2(mdx_shim_publish(service, port));
}

int PMI2_Nameserv_lookup(const char service[], const struct MPID_Info *info, char port[], int size)
{
    (void)info;
    return as_pmi2(mdx_shim_lookup(service, port, size));
}

int PMI2_Nameserv_unpublish(const char service[], const struct MPID_Info *info)
{
    (void)info;
    return as_pmi2(mdx_shim_unpublish(service));
}

/* As Slurm's pmi2.h has it. Ours leaves it to the caller, who may define it too. */
struct MPID_Info {
    int handle, mutex, references;
    struct MPID_Info *next;
    char *key, *value;
};

/* Slurm's pmi2.h and MPICH's give PMI2_Job_Spawn different types under one symbol. */
struct pairs {
    bool are_slurms;
    const void *const *infos; /* for each program, an array of MPID_Info or of PMI_keyval_t */
    const void *preputs;      /* an array of pointers to MPID_Info, or of PMI_keyval_t */
};

/* Reads what may be no memory at all. */
static bool peek(const void *address, void *copy, size_t size)
{
    union {
        const void *constant;
        void *plain;
    } from = {address};
    return process_vm_readv(getpid(), &(struct iovec){copy, size}, 1,
                            &(struct iovec){from.plain, size}, 1, 0) == (ssize_t)size;
}

/* 0 unless the bytes up to NUL are printable. Reads no further than an MPID_Info goes. */
static size_t text_length(const char *text)
{
    size_t length = 0;
    while (length < sizeof(void *) && text[length] >= ' ' && text[length] <= '~')
        length++;
    return length == sizeof(void *) || !text[length] ? length : 0;
}

/* In MPICH's form, the first word of a list points to a key. In Slurm's, that of the preputs points
 * to an MPID_Info, and that of an info is two of its numbers. Callers leave those unset, so they
 * may look like a short key. */
static bool are_slurms(const struct pairs *pairs, int preput_size, int count, const int *info_sizes)
{
    struct MPID_Info info;
    const char *first;
    char byte;
    if (preput_size > 0 && pairs->preputs) {
        memcpy((void *)&first, pairs->preputs, sizeof first);
        size_t length = first ? text_length(first) : 0;
        return length == 0 || (length < sizeof(void *) && peek(first, &info, sizeof info) &&
                               peek(info.key, &byte, 1) && peek(info.value, &byte, 1));
    }
    for (int i = 0; pairs->infos && info_sizes && i < count; i++)
        if (info_sizes[i] > 0 && pairs->infos[i]) {
            memcpy((void *)&first, pairs->infos[i], sizeof first);
            return !peek(first, &byte, 1) || text_length(first) == 0;
        }
    return true;
}

static bool read_pair(const void *source, int program, int index, const char **key,
                      const char **value)
{
    const struct pairs *pairs = source;
    const void *list = program < 0 ? pairs->preputs : pairs->infos ? pairs->infos[program] : NULL;
    if (!list)
        return false;
    if (pairs->are_slurms) {
        const struct MPID_Info *info = program < 0 ? ((const struct MPID_Info *const *)list)[index]
                                                   : (const struct MPID_Info *)list + index;
        *key = info ? info->key : NULL;
        *value = info ? info->value : NULL;
    } else {
        *key = ((const PMI_keyval_t *)list)[index].key;
        *value = ((const PMI_keyval_t *)list)[index].val;
    }
    return *key && *value;
}

/* The signature is fixed, whatever we leave unwritten. */
/* NOLINTBEGIN(readability-non-const-parameter) */
int PMI2_Job_Spawn(int count, const char *commands[], int argcs[], const char **argvs[],
                   const int maxprocs[], const int info_sizes[], const void *infos, int preput_size,
                   const void *preputs, char job_id[], int job_id_size, int errors[])
{
    struct pairs pairs = {.infos = infos, .preputs = preputs};
    pairs.are_slurms = are_slurms(&pairs, preput_size, count, info_sizes);
    return as_pmi2(mdx_shim_spawn(&(struct mdx_shim_spawn){count, commands, argvs, argcs, maxprocs,
                                                           info_sizes, preput_size, read_pair,
                                                           &pairs, errors, job_id, job_id_size}));
}
/* NOLINTEND(readability-non-const-parameter) */

int PMI2_Job_Connect(const char job_id[], PMI2_Connect_comm_t *connection)
{
    (void)job_id, (void)connection;
    mdx_shim_refuse(__func__);
    return PMI2_ERR_OTHER;
}

int PMI2_Job_Disconnect(const char job_id[])
{
    (void)job_id;
    mdx_shim_refuse(__func__);
    return PMI2_ERR_OTHER;
}
