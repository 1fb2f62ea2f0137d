/* Threads that a program does not notice, and a way for them to wake others. */
#ifndef MDX_BASE_THREAD_H
#define MDX_BASE_THREAD_H

#include "base/attributes.h"

#include <modex.h>
#include <pthread.h>

/* The new thread has every signal blocked. */
MDX_MUST_USE modex_status_t mdx_thread_start(pthread_t *thread, void *(*run)(void *),
                                             void *argument);

/* Lets the calling thread, and what it starts, run on every processor that the job may use. */
void mdx_thread_unbind(void);

/* An eventfd is a descriptor that is readable from a ring until it is silenced. */
MDX_MUST_USE modex_status_t mdx_wakeup_create(int *wakeup);
void mdx_wakeup_post(int wakeup);
void mdx_wakeup_clear(int wakeup);

#endif
