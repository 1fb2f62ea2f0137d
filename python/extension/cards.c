/* Cards as memoryviews of the host's table, which lives as long as any of them. */
#include "core.h"

struct cards {
    PyObject base;
    modex_cards_t *cards;
    int count;
};

/* What a memoryview looks at. It holds on to one of `cards` and `job`. */
struct card {
    PyObject base;
    modex_bytes_t bytes;
    PyObject *cards;
    modex_t *job;
};

static PyTypeObject *cards_type, *card_type;

static int card_get_buffer(PyObject *self, Py_buffer *view, int flags)
{
    const struct card *card = (struct card *)self;
    union {
        const void *constant;
        void *plain;
    } data = {card->bytes.data};
    return PyBuffer_FillInfo(view, self, data.plain, (Py_ssize_t)card->bytes.size, true, flags);
}

static void card_free(PyObject *self)
{
    struct card *card = (struct card *)self;
    Py_XDECREF(card->cards);
    modex_release(card->job);
    core_free(self);
}

static PyObject *view_of(modex_bytes_t bytes, PyObject *cards, modex_t *job)
{
    struct card *card = PyObject_New(struct card, card_type);
    if (!card)
        return NULL;
    card->bytes = bytes;
    card->cards = Py_XNewRef(cards);
    card->job = job;
    modex_retain(job);
    PyObject *view = PyMemoryView_FromObject(&card->base);
    Py_DECREF(&card->base);
    return view;
}

PyObject *core_card_of_job(modex_t *job, modex_bytes_t bytes)
{
    return view_of(bytes, NULL, job);
}

PyObject *core_cards(modex_cards_t *cards, int count)
{
    struct cards *made = PyObject_New(struct cards, cards_type);
    if (!made) {
        modex_cards_free(cards);
        return NULL;
    }
    made->cards = cards;
    made->count = count;
    return &made->base;
}

static void cards_free(PyObject *self)
{
    modex_cards_free(((struct cards *)self)->cards);
    core_free(self);
}

static Py_ssize_t cards_length(PyObject *self)
{
    return ((struct cards *)self)->count;
}

static PyObject *cards_item(PyObject *self, Py_ssize_t rank)
{
    const struct cards *cards = (struct cards *)self;
    if (rank < 0 || rank >= cards->count)
        return PyErr_Format(PyExc_IndexError, "no such rank among %d", cards->count);
    return view_of(modex_card(cards->cards, (int)rank), self, NULL);
}

bool core_add_cards(PyObject *module)
{
    const unsigned flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION;
    PyType_Slot of_card[] = {
        SLOT(Py_tp_dealloc, card_free), SLOT(Py_bf_getbuffer, card_get_buffer), {0}};
    PyType_Slot of_cards[] = {SLOT(Py_tp_dealloc, cards_free),
                              SLOT(Py_sq_length, cards_length),
                              SLOT(Py_sq_item, cards_item),
                              {0}};
    card_type = (PyTypeObject *)PyType_FromSpec(
        &(PyType_Spec){"modex._core.Card", sizeof(struct card), 0, flags, of_card});
    if (card_type)
        cards_type = (PyTypeObject *)PyType_FromSpec(
            &(PyType_Spec){"modex._core.Table", sizeof(struct cards), 0, flags, of_cards});
    return cards_type && PyModule_AddType(module, cards_type) == 0;
}
