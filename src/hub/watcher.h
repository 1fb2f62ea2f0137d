/* A connection by which one handle hears of its lost ranks. It is readable while there is news. */
#ifndef MDX_HUB_WATCHER_H
#define MDX_HUB_WATCHER_H

#include "hub/connection.h"

/* Takes a connection whose hello has been checked, and which has its rank. */
MDX_MUST_USE modex_status_t mdx_watcher_admit(struct mdx_connection *connection);

#endif
