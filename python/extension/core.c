#include "core.h"

PyObject *core_raise(modex_status_t status, const char *message)
{
    if (PyErr_Occurred())
        return NULL;
    /* Before any Python code runs, which may call modex and so change the message. */
    PyObject *text = PyUnicode_DecodeUTF8(message, (Py_ssize_t)strlen(message), "backslashreplace");
    PyObject *errors = text ? PyImport_ImportModule("modex._errors") : NULL;
    PyObject *error =
        errors ? PyObject_CallMethod(errors, "from_status", "iO", (int)status, text) : NULL;
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    Py_XDECREF(errors);
    Py_XDECREF(text);
    return NULL;
}

PyObject *core_fail(modex_status_t status)
{
    return core_raise(status, modex_error());
}

void core_free(PyObject *object)
{
    PyTypeObject *type = Py_TYPE(object);
    PyObject_Free(object);
    Py_DECREF(type);
}

bool core_read_buffer(PyObject *object, Py_buffer *view)
{
    /* No format is asked for, since NumPy has none for some of its types. */
    if (PyObject_GetBuffer(object, view, PyBUF_INDIRECT) != 0)
        return false;
    /* One that is too long is refused before it is read. */
    if (PyBuffer_IsContiguous(view, 'C') || view->len > MODEX_CARD_MAX)
        return true;
    PyBuffer_Release(view);
    PyObject *strided = PyMemoryView_FromObject(object);
    PyObject *copy = strided ? PyBytes_FromObject(strided) : NULL;
    bool read = copy && PyObject_GetBuffer(copy, view, PyBUF_SIMPLE) == 0;
    Py_XDECREF(copy);
    Py_XDECREF(strided);
    return read;
}

static PyMethodDef functions[] = {{"has_rank_of", core_has_rank_of, METH_O, NULL},
                                  {"init", core_init, METH_VARARGS, NULL},
                                  {"release_launcher", core_release_launcher, METH_NOARGS, NULL},
                                  {0}};

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void)
{
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "modex._core", .m_size = -1,
                                     .m_methods = functions};
    PyObject *module = PyModule_Create(&definition);
    if (module && core_add_cards(module) && core_add_handle(module) &&
        PyModule_AddIntConstant(module, "KEY_MAX", MODEX_KEY_MAX) == 0 &&
        PyModule_AddIntConstant(module, "CARD_MAX", MODEX_CARD_MAX) == 0 &&
        PyModule_AddStringConstant(module, "VERSION", modex_version()) == 0)
        return module;
    Py_XDECREF(module);
    return NULL;
}
