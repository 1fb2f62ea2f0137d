#include "cli/bench/other_hosts.h"

#include "base/descriptor.h"
#include "base/socket.h"
#include "overlay/tcp.h"

#include <poll.h>
#include <sys/socket.h>

enum { PATIENCE_MS = 60000, READ_MOST = 256 * 1024 };
static const char whom[] = "the simulated host's hub";

static modex_status_t flush(struct mdx_other_hosts *hosts, struct mdx_played_link *link)
{
    struct mdx_wait wait = mdx_wait_for(PATIENCE_MS);
    struct mdx_span bytes = mdx_buffer_span(&link->out);
    hosts->bytes_to_hub += bytes.size;
    link->out.size = 0;
    return link->out.failed ? mdx_no_memory()
                            : mdx_send(link->fd, bytes, mdx_span(NULL, 0), &wait, whom);
}

static modex_status_t put(struct mdx_other_hosts *hosts, struct mdx_played_link *link,
                          struct mdx_span bytes)
{
    modex_status_t status = MODEX_OK;
    for (struct mdx_span piece;
         status == MODEX_OK && bytes.size > 0 &&
         mdx_read_span(&bytes, mdx_min(bytes.size, MDX_RECORD_MAX), &piece);) {
        struct mdx_record_head head = {link->sent, link->received, .size = (uint32_t)piece.size};
        mdx_cipher_seal(&link->cipher, head, piece.data, &link->out);
        link->sent += piece.size;
        if (bytes.size == 0 || link->out.size >= READ_MOST)
            status = flush(hosts, link);
    }
    return status;
}

static modex_status_t put_message(struct mdx_other_hosts *hosts, struct mdx_played_link *link,
                                  struct mdx_message message)
{
    uint8_t header[MDX_MESSAGE_HEADER];
    mdx_message_header(&message, header);
    modex_status_t status = put(hosts, link, mdx_span(header, sizeof header));
    return status == MODEX_OK ? put(hosts, link, message.body) : status;
}

static modex_status_t read_more(struct mdx_other_hosts *hosts, struct mdx_played_link *link)
{
    struct mdx_wait wait = mdx_wait_for(PATIENCE_MS);
    size_t before = link->sealed.size;
    modex_status_t status = mdx_receive(link->fd, &link->sealed, READ_MOST, NULL, &wait, whom);
    hosts->bytes_from_hub += link->sealed.size - before;
    return status;
}

/* Waits for one record at least, and appends the bytes of all that are whole. */
static modex_status_t take_records(struct mdx_other_hosts *hosts, struct mdx_played_link *link)
{
    uint8_t bytes[MDX_RECORD_MAX];
    modex_status_t status = MODEX_OK;
    for (bool got = false; status == MODEX_OK && !got;) {
        status = read_more(hosts, link);
        struct mdx_span in = mdx_buffer_span(&link->sealed);
        enum mdx_step step;
        while ((step = mdx_cipher_open(&link->cipher, &hosts->contact.identity, &in, bytes,
                                       &link->out)) == MDX_MESSAGE) {
            mdx_write(&link->plain, mdx_span(bytes, link->cipher.head.size));
            link->received += link->cipher.head.size;
            got = true;
        }
        mdx_buffer_consume(&link->sealed, link->sealed.size - in.size);
        if (step != MDX_NEED_MORE)
            status = mdx_fail(MODEX_DENIED, "%s does not hold the secret", whom);
    }
    return status == MODEX_OK ? mdx_buffer_status(&link->plain) : status;
}

/* Takes the next message. Its body is left in `body`, unless it is large. */
static modex_status_t take_message(struct mdx_other_hosts *hosts, struct mdx_played_link *link,
                                   struct mdx_message *message, struct mdx_buffer *body)
{
    modex_status_t status = MODEX_OK;
    while (status == MODEX_OK && link->plain.size < MDX_MESSAGE_HEADER)
        status = take_records(hosts, link);
    if (status != MODEX_OK)
        return status;
    uint64_t left = mdx_message_read_header(link->plain.data, message);
    bool keeps = left < READ_MOST;
    body->size = 0;
    for (size_t used = MDX_MESSAGE_HEADER; status == MODEX_OK; used = 0) {
        size_t size = mdx_min(link->plain.size - used, (size_t)left);
        if (keeps && size > 0)
            mdx_write(body, mdx_span(link->plain.data + used, size));
        mdx_buffer_consume(&link->plain, used + size);
        if ((left -= size) == 0)
            break;
        status = take_records(hosts, link);
    }
    message->body = mdx_buffer_span(body);
    return status;
}

static modex_status_t skip_to(struct mdx_other_hosts *hosts, struct mdx_played_link *link,
                              enum mdx_message_type type, struct mdx_message *message,
                              struct mdx_buffer *body)
{
    struct mdx_fault fault;
    modex_status_t status = MODEX_OK;
    for (*message = (struct mdx_message){0}; status == MODEX_OK && message->type != type;) {
        status = take_message(hosts, link, message, body);
        bool failed = message->type == MDX_MSG_FAULT || message->type == MDX_MSG_VERDICT ||
                      message->type == MDX_MSG_GIVE_UP;
        if (status == MODEX_OK && failed && mdx_fault_read(message->body, 0, &fault))
            status = mdx_fail(fault.status, "%s has failed: %s", whom, fault.text);
    }
    return status;
}

static modex_status_t await(struct mdx_other_hosts *hosts, struct mdx_played_link *link,
                            enum mdx_message_type type)
{
    struct mdx_buffer body = {0};
    struct mdx_message message;
    modex_status_t status = skip_to(hosts, link, type, &message, &body);
    mdx_buffer_free(&body);
    return status;
}

static void close_link(struct mdx_played_link *link)
{
    mdx_close(&link->fd);
    mdx_buffer_free(&link->sealed);
    mdx_buffer_free(&link->plain);
    mdx_buffer_free(&link->out);
}

static modex_status_t adopt_hub(struct mdx_other_hosts *hosts, struct mdx_endpoints *hub)
{
    struct mdx_wait wait = mdx_wait_for(PATIENCE_MS);
    struct mdx_played_link *link = &hosts->neighbours[0].link;
    const struct mdx_identity *identity = &hosts->contact.identity;
    struct mdx_buffer body = {0};
    struct mdx_message join = {0};
    struct mdx_hello hello;
    modex_status_t status = mdx_await(hosts->listener, POLLIN, &wait, whom);
    link->fd = accept4(hosts->listener, NULL, NULL, SOCK_CLOEXEC);
    hosts->connections++;
    if (status == MODEX_OK)
        status = link->fd < 0 ? mdx_fail_system("accept the hub") : read_more(hosts, link);
    struct mdx_span in = mdx_buffer_span(&link->sealed);
    if (status == MODEX_OK &&
        mdx_cipher_read_hello(&link->cipher, identity, &in, &hello) != MDX_MESSAGE)
        status = mdx_fail(MODEX_DENIED, "%s does not hold the secret", whom);
    if (status != MODEX_OK)
        return status;
    link->sealed.size = 0;
    mdx_cipher_answer(&link->cipher, identity, &link->out);
    mdx_cipher_seal(&link->cipher, (struct mdx_record_head){0}, NULL, &link->out);
    status = flush(hosts, link);
    if (status == MODEX_OK)
        status = take_message(hosts, link, &join, &body);
    if (status == MODEX_OK && !mdx_endpoints_read(join.body, hub))
        status = mdx_fail(MODEX_CORRUPT, "%s did not ask to join", whom);
    mdx_buffer_free(&body);
    hosts->hub_rank = join.wire_up.hub;
    return status == MODEX_OK
               ? put_message(hosts, link, (struct mdx_message){.type = MDX_MSG_ADOPTED})
               : status;
}

static modex_status_t dial(struct mdx_other_hosts *hosts, struct mdx_played_link *link,
                           const struct mdx_endpoint *hub, uint64_t id)
{
    struct mdx_hello hello = {id, hosts->here ? hosts->hub_rank : MDX_ROOT_HUB, .attempt = 1};
    hosts->connections++;
    link->fd = mdx_tcp_connect(hub, false);
    mdx_cipher_write_hello(&link->cipher, &hosts->contact.identity, hello, &link->out);
    return link->fd < 0 ? mdx_fail_system("connect to the hub") : flush(hosts, link);
}

struct visitor {
    int host;
    struct mdx_played_link link;
};

static modex_status_t ask_to_join(struct mdx_other_hosts *hosts, struct visitor *visitor)
{
    struct mdx_message join = {MDX_MSG_JOIN,
                               .wire_up.hub = (uint32_t)(visitor->host * hosts->job->per_host),
                               .body = mdx_span("\0", 2)}; /* no name, and no endpoint */
    modex_status_t status = take_records(hosts, &visitor->link);
    bool is_redirected = visitor->link.plain.size > 0;
    return status == MODEX_OK && !is_redirected ? put_message(hosts, &visitor->link, join) : status;
}

/* One wave of hosts at a time. The first wave stays, as the hub's children. */
static modex_status_t visit(struct mdx_other_hosts *hosts, const struct mdx_endpoint *hub,
                            struct visitor *wave, int count, bool stays)
{
    modex_status_t status = MODEX_OK;
    for (int i = 0; i < count; i++) {
        wave[i].link.fd = -1;
        if (status == MODEX_OK)
            status = dial(hosts, &wave[i].link, hub, (uint64_t)wave[i].host);
    }
    for (int i = 0; status == MODEX_OK && i < count; i++)
        status = ask_to_join(hosts, &wave[i]);
    for (int i = 0; i < count; i++) {
        if (status == MODEX_OK)
            status = await(hosts, &wave[i].link, stays ? MDX_MSG_ADOPTED : MDX_MSG_REDIRECT);
        if (stays) {
            hosts->neighbours[1 + i].link = wave[i].link;
            continue;
        }
        /* One machine has too few ports for thousands of connections to linger. */
        setsockopt(wave[i].link.fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0},
                   sizeof(struct linger));
        close_link(&wave[i].link);
    }
    return status;
}

static modex_status_t visit_from_below(struct mdx_other_hosts *hosts,
                                       const struct mdx_endpoints *hub)
{
    struct visitor wave[MDX_FAN_OUT];
    int count = 0;
    int last = mdx_made_up_hosts(hosts->job) - 1;
    modex_status_t status = MODEX_OK;
    for (int host = 1; status == MODEX_OK && host <= last; host++) {
        if (mdx_made_up_branch(hosts->here, host) >= 0)
            wave[count++] = (struct visitor){.host = host};
        if (count == MDX_FAN_OUT || (count > 0 && host == last)) {
            status = visit(hosts, hub->list, wave, count,
                           mdx_made_up_parent(wave[0].host) == hosts->here);
            count = 0;
        }
    }
    return status;
}

modex_status_t mdx_other_hosts_join(struct mdx_other_hosts *hosts)
{
    struct mdx_played_neighbour *neighbours = hosts->neighbours;
    struct mdx_endpoints hub = hosts->contact.root;
    modex_status_t status = hosts->here ? adopt_hub(hosts, &hub) : MODEX_OK;
    if (status == MODEX_OK)
        status = visit_from_below(hosts, &hub);
    for (int i = 1; status == MODEX_OK && i <= hosts->child_count; i++)
        status = put(hosts, &neighbours[i].link, mdx_buffer_span(&neighbours[i].registrations));
    for (int host = 1; hosts->here && status == MODEX_OK && host < mdx_made_up_hosts(hosts->job);
         host++)
        if (host == hosts->here || mdx_made_up_branch(hosts->here, host) >= 0)
            status = await(hosts, &neighbours[0].link, MDX_MSG_REGISTER);
    if (status == MODEX_OK && hosts->here)
        status = put_message(
            hosts, &neighbours[0].link,
            (struct mdx_message){.type = MDX_MSG_NODE_MAP,
                                 .body = mdx_buffer_span(&neighbours[0].registrations)});
    for (int i = 1; status == MODEX_OK && i <= hosts->child_count; i++)
        status = await(hosts, &neighbours[i].link, MDX_MSG_NODE_MAP);
    return status;
}

static modex_status_t put_bundles(struct mdx_other_hosts *hosts, struct mdx_played_neighbour *from,
                                  enum mdx_message_type type)
{
    return put_message(hosts, &from->link,
                       (struct mdx_message){type, (uint32_t)hosts->here, (uint32_t)from->host,
                                            .body = mdx_buffer_span(&from->entries)});
}

static modex_status_t take_chunks(struct mdx_other_hosts *hosts, struct mdx_played_link *link)
{
    struct mdx_buffer body = {0};
    modex_status_t status = MODEX_OK;
    struct mdx_message message = {0};
    for (uint64_t taken = 0;
         status == MODEX_OK && (message.type != MDX_MSG_CHUNK || taken < message.round.size);) {
        status = skip_to(hosts, link, MDX_MSG_CHUNK, &message, &body);
        taken += body.size;
    }
    mdx_buffer_free(&body);
    return status;
}

static modex_status_t answer_call(struct mdx_other_hosts *hosts, struct mdx_played_link *link)
{
    struct mdx_buffer body = {0};
    struct mdx_message call;
    struct mdx_endpoints hub;
    modex_status_t status = skip_to(hosts, &hosts->neighbours[0].link, MDX_MSG_CALL, &call, &body);
    if (status == MODEX_OK && !mdx_endpoints_read(call.body, &hub))
        status = mdx_fail(MODEX_CORRUPT, "%s takes no links", whom);
    mdx_buffer_free(&body);
    if (status == MODEX_OK)
        status = dial(hosts, link, hub.list, call.call.link);
    if (status == MODEX_OK)
        status = take_records(hosts, link);
    if (status != MODEX_OK)
        return status;
    mdx_cipher_seal(&link->cipher, (struct mdx_record_head){0}, NULL, &link->out);
    return flush(hosts, link);
}

/* As host 0, and as the hosts to which host 1 passes the chunks on. */
static modex_status_t feed_chunks(struct mdx_other_hosts *hosts)
{
    struct mdx_span stream = mdx_buffer_span(&hosts->stream);
    struct mdx_message chunk = {MDX_MSG_CHUNK, .to = 1, .round.size = stream.size};
    modex_status_t status = MODEX_OK;
    while (status == MODEX_OK && stream.size > 0 &&
           mdx_read_span(&stream, mdx_min(stream.size, MDX_CHUNK_SIZE), &chunk.body)) {
        status = put_message(hosts, &hosts->neighbours[0].link, chunk);
        for (size_t i = 0; status == MODEX_OK && i < MDX_COUNT(hosts->followers); i++)
            if (hosts->followers[i].fd < 0)
                status = answer_call(hosts, &hosts->followers[i]);
    }
    return status;
}

static modex_status_t play_pipeline(struct mdx_other_hosts *hosts)
{
    struct mdx_played_neighbour *neighbours = hosts->neighbours;
    modex_status_t status = hosts->here ? feed_chunks(hosts) : MODEX_OK;
    for (size_t i = 0; status == MODEX_OK && i < MDX_COUNT(hosts->followers); i++)
        status = take_chunks(hosts, hosts->here ? &hosts->followers[i] : &neighbours[1 + i].link);
    for (int i = 1; status == MODEX_OK && i <= hosts->child_count; i++)
        status = put_message(hosts, &neighbours[i].link,
                             (struct mdx_message){MDX_MSG_RECEIVED, (uint32_t)hosts->here,
                                                  .from = (uint32_t)neighbours[i].host});
    neighbours[0].entries.size = MDX_TAG_SIZE;
    return status == MODEX_OK && hosts->here ? await(hosts, &neighbours[0].link, MDX_MSG_RECEIVED)
                                             : status;
}

modex_status_t mdx_other_hosts_allgather(struct mdx_other_hosts *hosts)
{
    modex_status_t status = MODEX_OK;
    for (int i = 1; status == MODEX_OK && i <= hosts->child_count; i++)
        status = put_bundles(hosts, &hosts->neighbours[i], MDX_MSG_GATHER);
    if (status == MODEX_OK && hosts->here)
        status = await(hosts, &hosts->neighbours[0].link, MDX_MSG_GATHER);
    if (status == MODEX_OK &&
        mdx_pipeline_pays(mdx_made_up_hosts(hosts->job), hosts->stream.size, MDX_CHUNK_SIZE))
        status = play_pipeline(hosts);
    if (status == MODEX_OK && hosts->here)
        status = put_bundles(hosts, &hosts->neighbours[0], MDX_MSG_SPREAD);
    for (int i = 1; status == MODEX_OK && i <= hosts->child_count; i++)
        status = await(hosts, &hosts->neighbours[i].link, MDX_MSG_SPREAD);
    return status;
}

static modex_status_t answer(struct mdx_other_hosts *hosts, struct mdx_played_link *link,
                             const struct mdx_message *request)
{
    struct mdx_buffer card = {0};
    struct mdx_request ask;
    if (request->type != MDX_MSG_REQUEST || !mdx_request_read(request->body, &ask))
        return MODEX_OK;
    mdx_write_zeros(&card, hosts->job->cards.size);
    if (!card.failed)
        mdx_make_up_card(hosts->job->cards, ask.process, card.data);
    struct mdx_message reply = {MDX_MSG_ANSWER, request->from, request->to,
                                .request.ticket = request->request.ticket,
                                .body = mdx_buffer_span(&card)};
    modex_status_t status = card.failed ? mdx_no_memory() : put_message(hosts, link, reply);
    mdx_buffer_free(&card);
    return status;
}

/* Those that have come. A record may hold none, since it only acknowledges. */
static modex_status_t answer_all(struct mdx_other_hosts *hosts, struct mdx_played_link *link)
{
    struct mdx_buffer body = {0};
    modex_status_t status = mdx_is_readable(link->fd) ? take_records(hosts, link) : MODEX_OK;
    while (status == MODEX_OK && link->plain.size > 0) {
        struct mdx_message request = {0};
        status = take_message(hosts, link, &request, &body);
        if (status == MODEX_OK)
            status = answer(hosts, link, &request);
    }
    mdx_buffer_free(&body);
    return status;
}

modex_status_t mdx_other_hosts_answer(struct mdx_other_hosts *hosts, int wakeup)
{
    struct pollfd watched[1 + MDX_COUNT(hosts->neighbours)] = {{wakeup, POLLIN, 0}};
    modex_status_t status = MODEX_OK;
    for (size_t i = 1; i < MDX_COUNT(watched); i++) {
        watched[i] = (struct pollfd){hosts->neighbours[i - 1].link.fd, POLLIN, 0};
        if (status == MODEX_OK)
            status = answer_all(hosts, &hosts->neighbours[i - 1].link);
    }
    while (status == MODEX_OK && poll(watched, MDX_COUNT(watched), -1) > 0 && !watched[0].revents)
        for (size_t i = 1; status == MODEX_OK && i < MDX_COUNT(watched); i++)
            if (watched[i].revents)
                status = answer_all(hosts, &hosts->neighbours[i - 1].link);
    return status;
}

static modex_status_t prepare_host(struct mdx_other_hosts *hosts, int host, struct mdx_codec *codec)
{
    int branch = mdx_made_up_branch(hosts->here, host);
    struct mdx_played_neighbour *through = hosts->neighbours;
    struct mdx_buffer registration = {0};
    if (branch == host)
        hosts->neighbours[++hosts->child_count].host = host;
    while (branch >= 0 && through->host != branch)
        through++;
    modex_status_t status = mdx_made_up_registration(hosts->job, host, &registration);
    if (hosts->here)
        mdx_write(&hosts->neighbours[0].registrations, mdx_buffer_span(&registration));
    if (branch >= 0) {
        uint8_t header[MDX_MESSAGE_HEADER];
        mdx_message_header(
            &(struct mdx_message){.type = MDX_MSG_REGISTER, .body = mdx_buffer_span(&registration)},
            header);
        mdx_write(&through->registrations, mdx_span(header, sizeof header));
        mdx_write(&through->registrations, mdx_buffer_span(&registration));
    }
    mdx_buffer_free(&registration);
    size_t start = hosts->stream.size;
    if (status == MODEX_OK && hosts->job->peers == 0)
        status = mdx_made_up_entry(hosts->job, host, codec, &hosts->stream);
    if (status == MODEX_OK && host != hosts->here && hosts->stream.size > start)
        mdx_write(&through->entries,
                  mdx_span(hosts->stream.data + start, hosts->stream.size - start));
    return through->registrations.failed ? mdx_no_memory() : status;
}

/* A hub does not dial an address of its own, and has only 127.0.0.1 of the loopback's. */
static modex_status_t invite(struct mdx_other_hosts *hosts)
{
    struct mdx_contact *contact = &hosts->contact;
    *contact = (struct mdx_contact){
        .size = hosts->job->ranks,
        .root = {{"host0"}, 1, .list = {{.address = {[10] = 0xff, 0xff, 127, 0, 0, 2}}}}};
    modex_status_t status = mdx_identity_create(&contact->identity);
    return status == MODEX_OK
               ? mdx_tcp_listen(&(struct mdx_settings){0}, contact->root.list, &hosts->listener)
               : status;
}

modex_status_t mdx_other_hosts_open(struct mdx_other_hosts *hosts,
                                    const struct mdx_made_up_job *job, int here)
{
    struct mdx_codec codec = {0};
    *hosts = (struct mdx_other_hosts){
        .job = job, .here = here, .listener = -1, .followers = {{.fd = -1}, {.fd = -1}}};
    for (size_t i = 0; i < MDX_COUNT(hosts->neighbours); i++) {
        hosts->neighbours[i].link.fd = -1;
        mdx_tag_write(&hosts->neighbours[i].entries, (struct mdx_tag){.kind = MDX_ALLGATHER});
    }
    modex_status_t status = mdx_cipher_prepare();
    for (int host = 0; status == MODEX_OK && host < mdx_made_up_hosts(job); host++)
        status = prepare_host(hosts, host, &codec);
    mdx_codec_free(&codec);
    return status == MODEX_OK && here ? invite(hosts) : status;
}

void mdx_other_hosts_close(struct mdx_other_hosts *hosts)
{
    for (size_t i = 0; i < MDX_COUNT(hosts->neighbours); i++) {
        close_link(&hosts->neighbours[i].link);
        mdx_buffer_free(&hosts->neighbours[i].registrations);
        mdx_buffer_free(&hosts->neighbours[i].entries);
    }
    for (size_t i = 0; i < MDX_COUNT(hosts->followers); i++)
        close_link(&hosts->followers[i]);
    mdx_buffer_free(&hosts->stream);
    mdx_close(&hosts->listener);
}
