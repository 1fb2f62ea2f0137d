/* A modex_t as a Python object. */
#include "call.h"

#include <time.h>

static PyTypeObject *handle_type;

static struct handle *new_handle(PyObject *allgather)
{
    struct handle *handle = (struct handle *)PyType_GenericAlloc(handle_type, 0);
    if (handle)
        handle->allgather = Py_XNewRef(allgather);
    return handle;
}

/* Finalizing is a round, which a destructor cannot make. The library sees to it at exit. */
static void handle_free(PyObject *self)
{
    Py_XDECREF(((struct handle *)self)->allgather);
    core_free(self);
}

static PyObject *opened(struct handle *handle, bool succeeded)
{
    if (!succeeded) {
        Py_DECREF(&handle->base);
        return NULL;
    }
    handle->rank = modex_rank(handle->job);
    handle->size = modex_size(handle->job);
    return &handle->base;
}

static bool enter(struct handle *handle)
{
    return call_check_open(handle) && call_begin(handle);
}

/* Runs `call` without the GIL; false if it has raised. */
#define CALL(handle, call) (enter(handle) && call_end(handle, call))

static PyObject *none_if(bool succeeded)
{
    return succeeded ? Py_NewRef(Py_None) : NULL;
}

static modex_status_t join(struct handle *handle, const double *timeout, const char *backend,
                           bool sole_client, bool survive)
{
    modex_options_t *options = NULL;
    modex_status_t status = modex_options_create(&options);
    if (status == MODEX_OK)
        status = modex_options_set_interrupt(options, call_is_interrupted, NULL);
    if (status == MODEX_OK && timeout)
        status = modex_options_set_timeout(options, *timeout);
    if (status == MODEX_OK && backend)
        status = modex_options_set_backend(options, backend);
    if (status == MODEX_OK && handle->allgather)
        status =
            modex_options_set_allgather(options, handle->rank, handle->size, call_allgather, NULL);
    if (status == MODEX_OK)
        status = modex_options_set_sole_client(options, sole_client);
    if (status == MODEX_OK)
        status = modex_options_set_survive(options, survive);
    if (status == MODEX_OK)
        status = modex_init_with(&handle->job, options);
    modex_options_free(options);
    return status;
}

PyObject *core_init(PyObject *module, PyObject *arguments)
{
    (void)module;
    PyObject *limit;
    PyObject *allgather;
    const char *backend;
    int sole_client;
    int survive;
    int rank;
    int size;
    if (!PyArg_ParseTuple(arguments, "OzppOii", &limit, &backend, &sole_client, &survive,
                          &allgather, &rank, &size))
        return NULL;
    double timeout = limit == Py_None ? 0 : PyFloat_AsDouble(limit);
    struct handle *handle =
        PyErr_Occurred() ? NULL : new_handle(allgather == Py_None ? NULL : allgather);
    if (!handle)
        return NULL;
    handle->rank = rank;
    handle->size = size;
    return opened(handle, call_begin(handle) &&
                              call_end(handle, join(handle, limit == Py_None ? NULL : &timeout,
                                                    backend, sole_client, survive)));
}

PyObject *core_release_launcher(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;
    struct handle none = {0};
    return none_if(call_begin(&none) && call_end(&none, modex_release_launcher()));
}

/* The handle counts as closed meanwhile, for other threads. */
static PyObject *finalize(struct handle *handle, PyObject *arguments)
{
    (void)arguments;
    modex_t *job = handle->job;
    if (!job || !call_check_idle(handle))
        return none_if(!job);
    handle->job = NULL;
    modex_status_t status = MODEX_BAD_STATE;
    bool succeeded = call_begin(handle) && call_end(handle, status = modex_finalize(job));
    if (status == MODEX_BAD_STATE)
        handle->job = job;
    return none_if(succeeded);
}

static void end_call_of_other_thread(struct handle *handle)
{
    handle->leaving = true;
    while (handle->caller && handle->caller != PyThread_get_thread_ident()) {
        PyThreadState *python = PyEval_SaveThread();
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
        PyEval_RestoreThread(python);
    }
    handle->leaving = false;
}

static PyObject *leave(struct handle *handle, PyObject *arguments)
{
    const char *reason;
    if (!PyArg_ParseTuple(arguments, "z", &reason))
        return NULL;
    end_call_of_other_thread(handle);
    modex_t *job = handle->job;
    if (!job || !call_check_idle(handle))
        return none_if(!job);
    handle->job = NULL;
    return none_if(call_begin(handle) && call_end(handle, (modex_leave(job, reason), MODEX_OK)));
}

static PyObject *abort_job(struct handle *handle, PyObject *arguments)
{
    int status;
    const char *message;
    if (!PyArg_ParseTuple(arguments, "iz", &status, &message))
        return NULL;
    modex_abort(handle->job, status, message);
}

static PyObject *set_timeout(struct handle *handle, PyObject *arguments)
{
    double seconds;
    return none_if(PyArg_ParseTuple(arguments, "d", &seconds) &&
                   CALL(handle, modex_set_timeout(handle->job, seconds)));
}

static PyObject *subset(struct handle *handle, PyObject *arguments)
{
    const char *packed;
    Py_ssize_t size;
    PyObject *name;
    if (!PyArg_ParseTuple(arguments, "y#O", &packed, &size, &name))
        return NULL;
    char *key = NULL;
    if (name != Py_None && PyBytes_AsStringAndSize(name, &key, NULL) != 0)
        return NULL;
    size_t count = (size_t)size / sizeof(int);
    if (count > INT_MAX)
        return core_raise(MODEX_TOO_BIG, "that is more ranks than the job has");
    struct handle *made = new_handle(handle->allgather);
    if (!made)
        return NULL;
    const int *ranks = (const void *)packed;
    return opened(made,
                  CALL(handle, modex_subset(handle->job, ranks, (int)count, key, &made->job)));
}

static PyObject *shrink(struct handle *handle, PyObject *arguments)
{
    (void)arguments;
    struct handle *made = new_handle(handle->allgather);
    return made ? opened(made, CALL(handle, modex_shrink(handle->job, &made->job))) : NULL;
}

static PyObject *lost(struct handle *handle, PyObject *arguments)
{
    (void)arguments;
    const int *ranks = NULL;
    int count = 0;
    if (!CALL(handle, modex_lost(handle->job, &ranks, &count)))
        return NULL;
    return PyBytes_FromStringAndSize((const char *)ranks, count * (Py_ssize_t)sizeof(int));
}

static PyObject *describe(struct handle *handle, PyObject *arguments)
{
    (void)arguments;
    const modex_t *job = handle->job;
    if (!call_check_open(handle))
        return NULL;
    return Py_BuildValue("iiiiiisssN", modex_rank(job), modex_size(job), modex_local_rank(job),
                         modex_local_size(job), modex_host_count(job), modex_appnum(job),
                         modex_job_id(job), modex_backend(job), modex_transport(job),
                         PyBool_FromLong(modex_survives(job)));
}

static PyObject *local_ranks(struct handle *handle, PyObject *arguments)
{
    (void)arguments;
    if (!call_check_open(handle))
        return NULL;
    return PyBytes_FromStringAndSize((const char *)modex_local_ranks(handle->job),
                                     modex_local_size(handle->job) * (Py_ssize_t)sizeof(int));
}

static PyObject *locate(struct handle *handle, PyObject *arguments)
{
    int rank;
    if (!PyArg_ParseTuple(arguments, "i", &rank) || !call_check_open(handle))
        return NULL;
    if (rank < 0 || rank >= handle->size)
        return core_raise(MODEX_INVALID, "the job has no such rank");
    return Py_BuildValue("iii", modex_host_of(handle->job, rank),
                         modex_local_rank_of(handle->job, rank), modex_job_rank(handle->job, rank));
}

static PyObject *host_name(struct handle *handle, PyObject *arguments)
{
    int host;
    if (!PyArg_ParseTuple(arguments, "i", &host) || !call_check_open(handle))
        return NULL;
    const char *name = modex_host_name(handle->job, host);
    return name ? PyUnicode_DecodeFSDefault(name)
                : core_raise(MODEX_INVALID, "the job has no such host");
}

typedef modex_status_t writer(modex_t *, const char *key, const void *data, size_t size);

static PyObject *write_with(writer *call, struct handle *handle, PyObject *arguments)
{
    const char *key;
    PyObject *data;
    Py_buffer view;
    if (!PyArg_ParseTuple(arguments, "yO", &key, &data) || !core_read_buffer(data, &view))
        return NULL;
    bool succeeded = CALL(handle, call(handle->job, key, view.buf, (size_t)view.len));
    PyBuffer_Release(&view);
    return none_if(succeeded);
}

static PyObject *put(struct handle *handle, PyObject *arguments)
{
    return write_with(modex_put, handle, arguments);
}

static PyObject *put_local(struct handle *handle, PyObject *arguments)
{
    return write_with(modex_put_local, handle, arguments);
}

static PyObject *publish(struct handle *handle, PyObject *arguments)
{
    return write_with(modex_publish, handle, arguments);
}

static PyObject *note_post(struct handle *handle, PyObject *arguments)
{
    return write_with(modex_note_post, handle, arguments);
}

static PyObject *name_publish(struct handle *handle, PyObject *arguments)
{
    return write_with(modex_name_publish_bytes, handle, arguments);
}

typedef modex_status_t reader(modex_t *, const char *key, bool wait, modex_bytes_t *value);

/* A copy, since the bytes last only until the next such call. */
static PyObject *read_with(reader *call, struct handle *handle, PyObject *arguments)
{
    const char *key;
    int wait;
    modex_bytes_t value;
    if (!PyArg_ParseTuple(arguments, "yp", &key, &wait) ||
        !CALL(handle, call(handle->job, key, wait, &value)))
        return NULL;
    return PyBytes_FromStringAndSize(value.data, (Py_ssize_t)value.size);
}

static PyObject *note_read(struct handle *handle, PyObject *arguments)
{
    return read_with(modex_note_read, handle, arguments);
}

static PyObject *name_lookup(struct handle *handle, PyObject *arguments)
{
    return read_with(modex_name_lookup_bytes, handle, arguments);
}

static PyObject *name_unpublish(struct handle *handle, PyObject *arguments)
{
    const char *name;
    return none_if(PyArg_ParseTuple(arguments, "y", &name) &&
                   CALL(handle, modex_name_unpublish(handle->job, name)));
}

/* It never waits, so it keeps the GIL. */
static PyObject *get(struct handle *handle, PyObject *arguments)
{
    int rank;
    const char *key;
    modex_bytes_t card;
    if (!PyArg_ParseTuple(arguments, "iy", &rank, &key) || !call_check_open(handle) ||
        !call_check_idle(handle))
        return NULL;
    modex_status_t status = modex_get(handle->job, rank, key, &card);
    return status == MODEX_OK ? core_card_of_job(handle->job, card) : core_fail(status);
}

static PyObject *fetch(struct handle *handle, PyObject *arguments)
{
    int rank;
    const char *key;
    int wait;
    modex_bytes_t card;
    if (!PyArg_ParseTuple(arguments, "iyp", &rank, &key, &wait) ||
        !CALL(handle, modex_fetch(handle->job, rank, key, wait, &card)))
        return NULL;
    return core_card_of_job(handle->job, card);
}

static PyObject *fence(struct handle *handle, PyObject *arguments)
{
    (void)arguments;
    return none_if(CALL(handle, modex_fence(handle->job)));
}

static PyObject *fence_begin(struct handle *handle, PyObject *arguments)
{
    (void)arguments;
    return none_if(CALL(handle, modex_fence_begin(handle->job)));
}

/* A round's cards, or None for a fence. */
static PyObject *result(const struct handle *handle, bool succeeded, modex_cards_t *cards)
{
    if (succeeded && cards)
        return core_cards(cards, handle->size);
    modex_cards_free(cards);
    return none_if(succeeded);
}

static PyObject *allgather(struct handle *handle, PyObject *arguments)
{
    PyObject *data;
    Py_buffer view;
    modex_cards_t *cards = NULL;
    if (!PyArg_ParseTuple(arguments, "O", &data) || !core_read_buffer(data, &view))
        return NULL;
    bool succeeded = CALL(handle, modex_allgather(handle->job, view.buf, (size_t)view.len, &cards));
    PyBuffer_Release(&view);
    return result(handle, succeeded, cards);
}

static PyObject *allgather_begin(struct handle *handle, PyObject *arguments)
{
    PyObject *data;
    Py_buffer view;
    if (!PyArg_ParseTuple(arguments, "O", &data) || !core_read_buffer(data, &view))
        return NULL;
    bool succeeded = CALL(handle, modex_allgather_begin(handle->job, view.buf, (size_t)view.len));
    PyBuffer_Release(&view);
    return none_if(succeeded);
}

static PyObject *broadcast(struct handle *handle, PyObject *arguments)
{
    int root;
    PyObject *data;
    Py_buffer view;
    modex_cards_t *cards = NULL;
    if (!PyArg_ParseTuple(arguments, "iO", &root, &data) || !core_read_buffer(data, &view))
        return NULL;
    bool succeeded =
        CALL(handle, modex_broadcast(handle->job, root, view.buf, (size_t)view.len, &cards));
    PyBuffer_Release(&view);
    return result(handle, succeeded, cards);
}

static PyObject *alltoall(struct handle *handle, PyObject *arguments)
{
    PyObject *all;
    if (!PyArg_ParseTuple(arguments, "O!", &PyTuple_Type, &all))
        return NULL;
    if (PyTuple_Size(all) != handle->size)
        return core_raise(MODEX_INVALID, "an all-to-all takes one piece for each rank");
    Py_buffer *views = PyMem_Calloc((size_t)handle->size, sizeof *views);
    modex_bytes_t *pieces = PyMem_Calloc((size_t)handle->size, sizeof *pieces);
    modex_cards_t *cards = NULL;
    int read = 0;
    if (!views || !pieces)
        PyErr_NoMemory();
    else
        for (; read < handle->size && core_read_buffer(PyTuple_GetItem(all, read), &views[read]);
             read++)
            pieces[read] = (modex_bytes_t){views[read].buf, (size_t)views[read].len};
    bool succeeded =
        read == handle->size && CALL(handle, modex_alltoall(handle->job, pieces, &cards));
    while (read > 0)
        PyBuffer_Release(&views[--read]);
    PyMem_Free(views);
    PyMem_Free(pieces);
    return result(handle, succeeded, cards);
}

static PyObject *wait_for_round(struct handle *handle, PyObject *arguments)
{
    (void)arguments;
    modex_cards_t *cards = NULL;
    bool succeeded = CALL(handle, modex_wait(handle->job, &cards));
    return result(handle, succeeded, cards);
}

/* As wait, but False while the round goes on. */
static PyObject *test(struct handle *handle, PyObject *arguments)
{
    (void)arguments;
    modex_cards_t *cards = NULL;
    bool done = false;
    bool succeeded = CALL(handle, modex_test(handle->job, &done, &cards));
    return succeeded && !done ? Py_NewRef(Py_False) : result(handle, succeeded, cards);
}

static PyObject *poll_fd(struct handle *handle, PyObject *arguments)
{
    (void)arguments;
    return call_check_open(handle) ? PyLong_FromLong(modex_poll_fd(handle->job)) : NULL;
}

#define METHOD(name, function)                                            \
    {                                                                     \
        name, (PyCFunction)(void (*)(void))(function), METH_VARARGS, NULL \
    }

static PyMethodDef methods[] = {
    METHOD("abort", abort_job),
    METHOD("allgather", allgather),
    METHOD("allgather_begin", allgather_begin),
    METHOD("alltoall", alltoall),
    METHOD("broadcast", broadcast),
    METHOD("describe", describe),
    METHOD("fence", fence),
    METHOD("fence_begin", fence_begin),
    METHOD("fetch", fetch),
    METHOD("finalize", finalize),
    METHOD("get", get),
    METHOD("host_name", host_name),
    METHOD("leave", leave),
    METHOD("local_ranks", local_ranks),
    METHOD("locate", locate),
    METHOD("lost", lost),
    METHOD("name_lookup", name_lookup),
    METHOD("name_publish", name_publish),
    METHOD("name_unpublish", name_unpublish),
    METHOD("note_post", note_post),
    METHOD("note_read", note_read),
    METHOD("poll_fd", poll_fd),
    METHOD("publish", publish),
    METHOD("put", put),
    METHOD("put_local", put_local),
    METHOD("set_timeout", set_timeout),
    METHOD("shrink", shrink),
    METHOD("subset", subset),
    METHOD("test", test),
    METHOD("wait", wait_for_round),
    {0},
};

bool core_add_handle(PyObject *module)
{
    PyType_Slot slots[] = {SLOT(Py_tp_dealloc, handle_free), {Py_tp_methods, methods}, {0}};
    handle_type = (PyTypeObject *)PyType_FromSpec(
        &(PyType_Spec){"modex._core.Handle", sizeof(struct handle), 0,
                       Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots});
    return handle_type && PyModule_AddType(module, handle_type) == 0;
}
