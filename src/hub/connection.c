#include "hub/connection.h"

void mdx_connection_drop(struct mdx_connection *connection)
{
    mdx_stream_drop(&connection->stream, 0);
}

void mdx_connection_send(struct mdx_connection *connection, struct mdx_span head,
                         struct mdx_span tail, int passed)
{
    mdx_stream_send(&connection->stream, (struct mdx_slice[]){{NULL, head}, {NULL, tail}}, 2,
                    passed);
}

void mdx_connection_send_frame(struct mdx_connection *connection, const struct mdx_frame *frame,
                               int passed)
{
    uint8_t header[MDX_FRAME_HEADER];
    mdx_frame_header(frame, header);
    mdx_connection_send(connection, mdx_span(header, sizeof header), frame->body, passed);
}

bool mdx_connections_fail(struct mdx_connections *connections, int own_rank,
                          const struct mdx_fault *fault, enum mdx_reach reach)
{
    bool ranks_told = false;
    for (int own = 0; own <= 1; own++) {
        struct mdx_connection *connection;
        TAILQ_FOREACH (connection, connections, next)
            if (connection->door->fail && !connection->told &&
                (connection->rank == own_rank) == own) {
                connection->told = true;
                ranks_told |= connection->is_supervised_rank;
                connection->door->fail(connection, fault, reach);
            }
    }
    return ranks_told;
}
