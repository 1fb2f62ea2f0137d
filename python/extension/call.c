#include "call.h"

#include <sys/syscall.h>
#include <unistd.h>

static _Thread_local struct {
    struct handle *handle;
    PyThreadState *python;
    bool raised; /* an exception waits for the call to end */
} current;

bool call_check_open(const struct handle *handle)
{
    if (!handle->job)
        core_raise(MODEX_BAD_STATE, "this job has been finalized or left");
    return handle->job;
}

bool call_check_idle(const struct handle *handle)
{
    if (current.handle)
        core_raise(MODEX_BAD_STATE, "a signal handler or an allgather cannot call modex while its "
                                    "thread waits in modex; raise an exception instead");
    else if (handle->caller)
        core_raise(MODEX_BAD_STATE, "another thread is using this job");
    return !current.handle && !handle->caller;
}

bool call_begin(struct handle *handle)
{
    if (!call_check_idle(handle))
        return false;
    handle->caller = PyThread_get_thread_ident();
    current.handle = handle;
    current.raised = false;
    current.python = PyEval_SaveThread();
    return true;
}

bool call_end(struct handle *handle, modex_status_t status)
{
    PyEval_RestoreThread(current.python);
    current.handle = NULL;
    handle->caller = 0;
    if (status != MODEX_OK)
        core_fail(status);
    return status == MODEX_OK && !current.raised;
}

/* Python runs signal handlers only on its main thread. Another must not take the GIL here: at the
 * interpreter's exit it would never come back. */
bool call_is_interrupted(void *unused)
{
    (void)unused;
    if (!current.handle)
        return false;
    if (!current.raised && syscall(SYS_gettid) == getpid()) {
        PyEval_RestoreThread(current.python);
        current.raised = PyErr_CheckSignals() != 0;
        current.python = PyEval_SaveThread();
    }
    return current.raised || current.handle->leaving;
}

static bool copy_piece(PyObject *pieces, int rank, char *to, size_t size)
{
    Py_buffer view;
    if (!core_read_buffer(PyTuple_GetItem(pieces, rank), &view))
        return false;
    bool fits = (size_t)view.len == size && PyBuffer_IsContiguous(&view, 'C');
    if (!fits)
        PyErr_Format(PyExc_ValueError, "the allgather gave %zd bytes for rank %d, not %zu",
                     view.len, rank, size);
    else if (size > 0)
        memcpy(to, view.buf, size);
    PyBuffer_Release(&view);
    return fits;
}

static bool run_allgather(const struct handle *handle, const char *mine, char *all,
                          const size_t *sizes)
{
    Py_ssize_t size = (Py_ssize_t)sizes[handle->rank];
    PyObject *result = PyObject_CallFunction(handle->allgather, "y#", size ? mine : "", size);
    PyObject *pieces = result ? PySequence_Tuple(result) : NULL;
    bool done = pieces && PyTuple_Size(pieces) == handle->size;
    if (pieces && !done)
        PyErr_Format(PyExc_ValueError, "the allgather gave %zd pieces for %d ranks",
                     PyTuple_Size(pieces), handle->size);
    for (int rank = 0; done && rank < handle->size; all += sizes[rank++])
        done = copy_piece(pieces, rank, all, sizes[rank]);
    Py_XDECREF(pieces);
    Py_XDECREF(result);
    return done;
}

int call_allgather(void *unused, const void *mine, void *all, const size_t *sizes)
{
    (void)unused;
    if (!current.handle || current.raised)
        return -1;
    PyEval_RestoreThread(current.python);
    current.raised = !run_allgather(current.handle, mine, all, sizes);
    current.python = PyEval_SaveThread();
    return current.raised ? -1 : 0;
}
