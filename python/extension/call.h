/* Calls into libmodex that may wait. They run without the GIL, and take it back for a moment to run
 * signal handlers or the user's allgather. */
#ifndef MODEX_PYTHON_CALL_H
#define MODEX_PYTHON_CALL_H

#include "core.h"

#include <stdatomic.h>

struct handle {
    PyObject base;
    modex_t *job;        /* NULL once closed */
    PyObject *allgather; /* the user's, or NULL */
    int rank, size;
    unsigned long caller; /* the thread that is inside a call; 0 for none */
    atomic_bool leaving;  /* another thread wants that call to end */
};

/* These raise if the handle cannot be used now. */
bool call_check_open(const struct handle *handle);
bool call_check_idle(const struct handle *handle);

/* Between these, the GIL is released. call_end raises unless it returns true. */
bool call_begin(struct handle *handle);
bool call_end(struct handle *handle, modex_status_t status);

/* For the options. They act on the handle whose call this thread is in. */
bool call_is_interrupted(void *unused);
int call_allgather(void *unused, const void *mine, void *all, const size_t *sizes);

#endif
