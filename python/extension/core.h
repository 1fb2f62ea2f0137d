/* modex._core: libmodex for Python, call by call. _job.py gives it Python's habits. */
#ifndef MODEX_PYTHON_CORE_H
#define MODEX_PYTHON_CORE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <modex.h>
#include <string.h>

/* The C API takes functions as data pointers, which ISO C does not allow. */
#define SLOT(name, function)                  \
    {                                         \
        name, __extension__(void *)(function) \
    }

/* Raises the exception for `status`, unless one is on its way. Both return NULL. */
PyObject *core_raise(modex_status_t status, const char *message);
PyObject *core_fail(modex_status_t status);
/* The end of a destructor. */
void core_free(PyObject *object);

/* Any buffer's bytes, in C order. Give `view` to PyBuffer_Release. */
bool core_read_buffer(PyObject *object, Py_buffer *view);

/* Takes `cards` over. */
PyObject *core_cards(modex_cards_t *cards, int count);
/* A memoryview of a card from modex_get or modex_fetch. */
PyObject *core_card_of_job(modex_t *job, modex_bytes_t bytes);
bool core_add_cards(PyObject *module);

/* Whether that process was started with the variables that give this one its rank. */
PyObject *core_has_rank_of(PyObject *module, PyObject *pid);
PyObject *core_init(PyObject *module, PyObject *arguments);
PyObject *core_release_launcher(PyObject *module, PyObject *unused);
bool core_add_handle(PyObject *module);

#endif
