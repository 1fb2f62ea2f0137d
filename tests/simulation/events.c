/* Chance, the queue of events, and what a run has to say. */
#include "simulation.h"

#include <stdio.h>
#include <xxhash.h>

uint64_t mix(uint64_t number)
{
    return XXH3_64bits(&number, sizeof number);
}

int draw(struct simulation *simulation, int64_t below)
{
    return (int)(mix(++simulation->random) % (uint64_t)below);
}

bool one_in(struct simulation *simulation, int count)
{
    return draw(simulation, count) == 0;
}

static bool precedes(const struct event *a, const struct event *b)
{
    return a->time != b->time ? a->time < b->time : a->order < b->order;
}

/* An event that is put off keeps its order, and so a link keeps its own. */
void schedule(struct simulation *simulation, struct event event)
{
    size_t at = simulation->events.size / sizeof event;
    event.order = event.order ? event.order : ++simulation->events_made;
    event.due = event.due ? event.due : event.time;
    mdx_write(&simulation->events, mdx_span(&event, sizeof event));
    struct event *heap = (void *)simulation->events.data;
    for (; at > 0 && precedes(&event, &heap[(at - 1) / 2]); at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = event;
}

bool next_event(struct simulation *simulation, struct event *event)
{
    struct event *heap = (void *)simulation->events.data;
    if (simulation->events.size == 0)
        return false;
    simulation->events.size -= sizeof *event;
    size_t count = simulation->events.size / sizeof *event;
    size_t at = 0;
    *event = heap[0];
    for (size_t child = 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && precedes(&heap[child + 1], &heap[child]);
        if (precedes(&heap[count], &heap[child]))
            break;
        heap[at] = heap[child];
    }
    heap[at] = heap[count];
    return true;
}

void trace(const struct simulation *simulation, const char *format, ...)
{
    if (!simulation->traces)
        return;
    va_list arguments;
    va_start(arguments, format);
    printf("%11.6f  ", (double)simulation->now / SECOND);
    vprintf(format, arguments);
    printf("\n");
    fflush(stdout);
    va_end(arguments);
}

bool expect(struct simulation *simulation, bool holds, const char *format, ...)
{
    if (holds || *simulation->complaint)
        return holds;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(simulation->complaint, sizeof simulation->complaint, format, arguments);
    va_end(arguments);
    return false;
}
