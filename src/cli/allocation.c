#include "cli/allocation.h"

#include "base/error.h"
#include "base/interfaces.h"
#include "base/settings.h"
#include "base/text.h"
#include "cli/host_list.h"
#include "cli/text_file.h"
#include "launcher/ancestry.h"
#include "launcher/nesting.h"

#include <ctype.h>
#include <netdb.h>
#include <stdio.h>
#include <strings.h>
#include <unistd.h>

enum { HOSTS_MAX = 1 << 16 };

/* In lower case. Of a name, but not of an address, `is_short` leaves the domain out. */
static struct mdx_host_name key_of(struct mdx_span name, bool is_short)
{
    struct mdx_host_name key = {""};
    is_short &= name.size > 0 && !isdigit(name.data[0]);
    for (size_t i = 0; i < mdx_min(name.size, HOST_NAME_MAX); i++)
        key.text[i] = (char)(is_short && name.data[i] == '.' ? 0 : tolower(name.data[i]));
    return key;
}

static int look_up(const struct mdx_allocation *allocation, struct mdx_span name, bool is_short)
{
    const struct mdx_entry *entry =
        mdx_dict_find(&allocation->numbers, mdx_text(key_of(name, is_short).text));
    return entry ? (int)mdx_load32(entry->value.data) : -1;
}

static bool is_known(const struct mdx_allocation *allocation, struct mdx_span name)
{
    int number = look_up(allocation, name, false);
    return number >= 0 && strcasecmp(key_of(name, false).text,
                                     mdx_allocation_host(allocation, number)->name.text) == 0;
}

/* A host that comes again gets more slots. */
static modex_status_t add_host(struct mdx_allocation *allocation, struct mdx_span name, int slots)
{
    struct mdx_host host = {.slots = slots};
    uint8_t number[sizeof(uint32_t)];
    if (name.size <= HOST_NAME_MAX && is_known(allocation, name)) {
        int *total = &mdx_allocation_host(allocation, look_up(allocation, name, false))->slots;
        *total = (int)mdx_min((size_t)*total + (size_t)slots, MDX_RANKS_MAX);
        return MODEX_OK;
    }
    if (name.size == 0 || name.size > HOST_NAME_MAX || allocation->count == HOSTS_MAX)
        return mdx_fail(MODEX_INVALID, "it must name at most %d hosts, each in 1 to %d bytes",
                        HOSTS_MAX, HOST_NAME_MAX);
    memcpy(host.name.text, name.data, name.size);
    mdx_write(&allocation->hosts, mdx_span(&host, sizeof host));
    mdx_store32(number, (uint32_t)allocation->count);
    modex_status_t status = mdx_buffer_status(&allocation->hosts);
    allocation->count += status == MODEX_OK;
    for (int is_short = 0; status == MODEX_OK && is_short <= 1; is_short++)
        if (!is_short || look_up(allocation, name, true) < 0)
            status = mdx_dict_set(&allocation->numbers,
                                  (struct mdx_entry){mdx_text(key_of(name, is_short).text),
                                                     .value = mdx_span(number, sizeof number)});
    return status;
}

/* ---- Slurm ---- */

static modex_status_t no_host_list(void)
{
    return mdx_fail(MODEX_INVALID, "it is no list such as n[1-4,07],gpu1");
}

/* Adds `prefix` with each name that `pattern` stands for. Every level adds a digit to the prefix.
 */
// NOLINTNEXTLINE(misc-no-recursion)
static modex_status_t expand(struct mdx_allocation *allocation, const char *prefix,
                             struct mdx_span pattern)
{
    struct mdx_phrase name;
    struct mdx_span ranges;
    bool has_ranges = mdx_contains(pattern, '[');
    struct mdx_span plain = mdx_read_token(&pattern, '[');
    int length = snprintf(name.text, sizeof name.text, "%s%.*s", prefix, MDX_SPAN_ARGS(plain));
    if (!has_ranges || length > HOST_NAME_MAX)
        return is_known(allocation, mdx_text(name.text))
                   ? mdx_fail(MODEX_INVALID, "it names a host twice")
                   : add_host(allocation, mdx_text(name.text), 0);
    modex_status_t status =
        mdx_read_until(&pattern, ']', &ranges) && ranges.size > 0 ? MODEX_OK : no_host_list();
    while (status == MODEX_OK && ranges.size > 0) {
        struct mdx_span end = mdx_read_token(&ranges, ',');
        struct mdx_span start = mdx_read_token(&end, '-');
        int first;
        int last;
        if (start.size > HOST_NAME_MAX || !mdx_parse_int(start, 0, INT_MAX - 1, &first) ||
            !mdx_parse_int(end.size > 0 ? end : start, first, INT_MAX - 1, &last))
            return no_host_list();
        for (int number = first; status == MODEX_OK && number <= last; number++) {
            snprintf(name.text + length, sizeof name.text - (size_t)length, "%0*d", (int)start.size,
                     number);
            status = expand(allocation, name.text, pattern);
        }
    }
    return status;
}

static modex_status_t read_slurms_hosts(struct mdx_allocation *allocation, const char *list)
{
    modex_status_t status = MODEX_OK;
    for (size_t length = 0; status == MODEX_OK && *list; list += length + (list[length] == ',')) {
        length = 0;
        for (bool in_ranges = false; list[length] && (in_ranges || list[length] != ','); length++)
            in_ranges = list[length] == '[' || (in_ranges && list[length] != ']');
        status = expand(allocation, "", mdx_span(list, length));
    }
    return status == MODEX_OK && allocation->count == 0 ? no_host_list() : status;
}

/* "3,2(x2)". False unless it has a number for each host. */
static bool read_slurms_slots(struct mdx_allocation *allocation, const char *variable)
{
    int host = 0;
    for (struct mdx_span in = mdx_text(mdx_variable(variable) ? mdx_variable(variable) : "");
         in.size > 0; mdx_skip(&in, ",")) {
        uint64_t slots;
        uint64_t times = 1;
        if (!mdx_read_decimal(&in, MDX_RANKS_MAX, &slots) ||
            (mdx_skip(&in, "(x") &&
             !(mdx_read_decimal(&in, HOSTS_MAX, &times) && mdx_skip(&in, ")"))) ||
            times > (uint64_t)(allocation->count - host))
            return false;
        while (times-- > 0)
            mdx_allocation_host(allocation, host++)->slots = (int)slots;
    }
    return host == allocation->count;
}

/* In a shell from "srun --pty", the tasks are that step's, which may have fewer hosts. */
static modex_status_t read_slurm(struct mdx_allocation *allocation)
{
    const char *list = mdx_variable("SLURM_JOB_NODELIST");
    allocation->system = "Slurm";
    allocation->is_slurm = true;
    modex_status_t status = read_slurms_hosts(allocation, list);
    if (status != MODEX_OK)
        mdx_error_prepend("cannot follow SLURM_JOB_NODELIST=%s: ", mdx_escape(mdx_text(list)).text);
    else if (!read_slurms_slots(allocation, "SLURM_TASKS_PER_NODE") &&
             !read_slurms_slots(allocation, "SLURM_JOB_CPUS_PER_NODE"))
        return mdx_fail(MODEX_INVALID,
                        "neither SLURM_TASKS_PER_NODE nor SLURM_JOB_CPUS_PER_NODE has a number for "
                        "each of the %d hosts in SLURM_JOB_NODELIST",
                        allocation->count);
    return status;
}

/* ---- Whether a launcher has put this process on its host, and others like it elsewhere ---- */

/* SLURM_PTY_PORT alone may be inherited, by a step that such a shell has started. */
static bool is_shell_of_srun(pid_t task)
{
    char path[sizeof "/proc/-2147483648/fd/0"];
    char input[sizeof "/dev/pts/"] = "";
    snprintf(path, sizeof path, "/proc/%d/fd/0", (int)task);
    return mdx_variable("SLURM_PTY_PORT") && readlink(path, input, sizeof input - 1) > 0 &&
           strcmp(input, "/dev/pts/") == 0;
}

/* Those that Slurm's task began with do not count: a batch script has the variables of the rank
 * that submitted it, and a shell the PMI of its own step. */
static bool has_variables_of_rank(pid_t task)
{
    static const char *const signs[] = {
        "MODEX_MARK",           "PMI_RANK",           "PMIX_RANK", "PALS_RANKID",
        "OMPI_COMM_WORLD_RANK", "TORCHELASTIC_RUN_ID"};
    struct mdx_ancestor start = {.pid = task};
    bool is_known = task > 0 && mdx_process_read(task, "environ", &start.environment);
    bool has = false;
    for (size_t i = 0; i < MDX_COUNT(signs); i++)
        has |= mdx_variable(signs[i]) &&
               !(is_known && mdx_ancestor_shares(&start, (const char *const[]){signs[i], NULL}));
    mdx_ancestor_free(&start);
    return has;
}

/* The steps of a batch script and of salloc's shell have numbers that are no int, or negative. */
static bool is_launchers_task(void)
{
    pid_t task = mdx_variable_number("SLURM_TASK_PID");
    return has_variables_of_rank(mdx_variable("SLURM_JOB_ID") ? task : 0) ||
           (mdx_variable_number("SLURM_STEP_ID") >= 0 && !is_shell_of_srun(task) &&
            !mdx_slurm_step_is_inherited());
}

/* ---- Others, so that a job which is meant for several of their hosts is not run on one ---- */

/* A name may be followed by its slots. In a file the rest of that line is not about hosts. */
static modex_status_t read_pairs(struct mdx_allocation *allocation, struct mdx_span text,
                                 bool is_file)
{
    modex_status_t status = MODEX_OK;
    while (status == MODEX_OK && text.size > 0) {
        struct mdx_span line = is_file ? mdx_read_token(&text, '\n') : text;
        struct mdx_span name = mdx_read_word(&line);
        int slots = 1;
        if (!mdx_parse_int(mdx_read_word(&line), 1, MDX_RANKS_MAX, &slots))
            slots = 1;
        if (name.size > 0)
            status = add_host(allocation, name, slots);
        text = is_file ? text : name.size > 0 ? line : mdx_text("");
    }
    return status;
}

/* A container may hide the file, and then has this host alone. */
static modex_status_t read_others(struct mdx_allocation *allocation)
{
    static const struct {
        const char *system, *variable;
        bool is_file;
    } sources[] = {{"PBS", "PBS_NODEFILE", true},
                   {"Grid Engine", "PE_HOSTFILE", true},
                   {"LSF", "LSB_MCPU_HOSTS", false}};
    modex_status_t status = MODEX_OK;
    for (size_t i = 0; status == MODEX_OK && i < MDX_COUNT(sources) && !allocation->count; i++) {
        const char *value = mdx_variable(sources[i].variable);
        struct mdx_buffer file = {0};
        if (value && !sources[i].is_file)
            status = read_pairs(allocation, mdx_text(value), false);
        else if (value && mdx_text_file_load(value, &file) == MODEX_OK)
            status = read_pairs(allocation, mdx_buffer_span(&file), true);
        if (status != MODEX_OK)
            mdx_error_prepend("cannot follow %s: ", sources[i].variable);
        allocation->system = allocation->count > 0 ? sources[i].system : NULL;
        mdx_buffer_free(&file);
    }
    return status;
}

/* ---- This host ---- */

/* Whether `full` is `name` with a domain, or without. */
static bool extends(const char *full, const char *name)
{
    size_t length = strlen(name);
    return strncasecmp(full, name, length) == 0 && (full[length] == '\0' || full[length] == '.');
}

/* Asks no name server, which can take long and know better. */
static bool is_this_host(const char *name)
{
    struct mdx_host_name own = mdx_this_host();
    return extends(name, "localhost") || strcmp(name, "127.0.0.1") == 0 ||
           extends(name, own.text) || (*name && extends(own.text, name)) ||
           mdx_is_own_address(name);
}

static int find_name(const struct mdx_allocation *allocation, struct mdx_span name)
{
    int number = look_up(allocation, name, false);
    return number >= 0 ? number : look_up(allocation, name, true);
}

modex_status_t mdx_allocation_read(struct mdx_allocation *allocation)
{
    struct mdx_host_name own = mdx_this_host();
    const char *slurms_name = mdx_variable("SLURMD_NODENAME");
    modex_status_t status = MODEX_OK;
    if (!is_launchers_task())
        status = mdx_variable("SLURM_JOB_ID") && mdx_variable("SLURM_JOB_NODELIST")
                     ? read_slurm(allocation)
                     : read_others(allocation);
    allocation->here = find_name(allocation, mdx_text(own.text));
    if (allocation->here < 0 && allocation->is_slurm && slurms_name)
        allocation->here = find_name(allocation, mdx_text(slurms_name));
    /* In a container with a name of its own, the one host of another system is still this one. */
    if (allocation->here < 0 && !allocation->is_slurm && allocation->count == 1)
        allocation->here = 0;
    if (status != MODEX_OK || allocation->here >= 0)
        return status;
    allocation->here = allocation->count;
    return add_host(allocation, mdx_text(*own.text ? own.text : "localhost"), 0);
}

/* Slurm knows its hosts by name. */
static int find_address(const struct mdx_allocation *allocation, const char *text)
{
    struct addrinfo *address;
    char name[NI_MAXHOST];
    if (getaddrinfo(text, NULL, &(struct addrinfo){.ai_flags = AI_NUMERICHOST}, &address) != 0)
        return -1;
    int code =
        getnameinfo(address->ai_addr, address->ai_addrlen, name, sizeof name, NULL, 0, NI_NAMEREQD);
    freeaddrinfo(address);
    return code == 0 ? find_name(allocation, mdx_text(name)) : -1;
}

int mdx_allocation_find(const struct mdx_allocation *allocation, struct mdx_span name)
{
    int number = allocation->system ? find_name(allocation, name) : -1;
    if (number >= 0 || is_this_host(mdx_escape(name).text))
        return number >= 0 ? number : allocation->here;
    return allocation->is_slurm ? find_address(allocation, mdx_escape(name).text) : -1;
}

modex_status_t mdx_allocation_refuse(const struct mdx_allocation *allocation, struct mdx_span name)
{
    if (allocation->is_slurm)
        return mdx_fail(MODEX_UNSUPPORTED,
                        "\"%s\" is no host of this Slurm allocation; use the names that \"scontrol "
                        "show hostnames\" gives",
                        mdx_escape(name).text);
    return mdx_fail(MODEX_UNSUPPORTED,
                    "\"%s\" is not this host, %s, and modex run reaches others only from a Slurm "
                    "batch script or salloc: put \"modex exec PROGRAM\" behind a launcher that "
                    "does, such as the MPI's own mpiexec",
                    mdx_escape(name).text, mdx_this_host().text);
}

void mdx_allocation_free(struct mdx_allocation *allocation)
{
    mdx_buffer_free(&allocation->hosts);
    mdx_dict_clear(&allocation->numbers);
}
