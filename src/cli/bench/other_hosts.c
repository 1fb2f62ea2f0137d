#include "cli/bench/other_hosts.h"

#include "base/descriptor.h"
#include "base/socket.h"
#include "overlay/handshake.h"
#include "overlay/tcp.h"

#include <poll.h>
#include <sys/socket.h>

enum { PATIENCE_MS = 60000, READ_MOST = 256 * 1024 };
static const char whom[] = "the simulated host's hub";

static modex_status_t put(struct mdx_other_hosts *hosts, int fd, struct mdx_span head,
                          struct mdx_span tail)
{
    struct mdx_wait wait = mdx_wait_for(PATIENCE_MS);
    hosts->bytes_to_hub += head.size + tail.size;
    return mdx_send(fd, head, tail, &wait, whom);
}

static modex_status_t put_frame(struct mdx_other_hosts *hosts, int fd,
                                const struct mdx_frame *frame)
{
    uint8_t header[MDX_FRAME_HEADER];
    mdx_frame_header(frame, header);
    return put(hosts, fd, mdx_span(header, sizeof header), frame->body);
}

/* Appends exactly `size` bytes, or with `keep` false only the last few. */
static modex_status_t take(struct mdx_other_hosts *hosts, int fd, size_t size, bool keep,
                           struct mdx_buffer *in)
{
    struct mdx_wait wait = mdx_wait_for(PATIENCE_MS);
    modex_status_t status = MODEX_OK;
    hosts->bytes_from_hub += size;
    for (size_t start = in->size; status == MODEX_OK && size > 0;) {
        size_t before = in->size = keep ? in->size : start;
        status = mdx_receive(fd, in, mdx_min(size, READ_MOST), NULL, &wait, whom);
        size -= in->size - before;
    }
    return status;
}

/* The next frame. A large body is read and dropped; a small one lies in `in`. */
static modex_status_t take_frame(struct mdx_other_hosts *hosts, int fd, struct mdx_frame *frame,
                                 struct mdx_buffer *in)
{
    size_t needed;
    in->size = 0;
    modex_status_t status = take(hosts, fd, MDX_FRAME_HEADER, true, in);
    struct mdx_span bytes = mdx_buffer_span(in);
    if (status != MODEX_OK || mdx_frame_step(&bytes, UINT64_MAX, frame, &needed) == MDX_MESSAGE)
        return status;
    *frame = (struct mdx_frame){.type = in->data[3]};
    status = take(hosts, fd, needed - MDX_FRAME_HEADER, needed < READ_MOST, in);
    bytes = mdx_buffer_span(in);
    mdx_frame_step(&bytes, UINT64_MAX, frame, &needed);
    return status;
}

static modex_status_t skip_to(struct mdx_other_hosts *hosts, int fd, enum mdx_link_message type)
{
    struct mdx_buffer in = {0};
    struct mdx_frame frame = {0};
    struct mdx_fault fault;
    modex_status_t status = MODEX_OK;
    while (status == MODEX_OK && frame.type != type) {
        status = take_frame(hosts, fd, &frame, &in);
        bool failed = frame.type == MDX_LINK_FAULT || frame.type == MDX_LINK_AGREED ||
                      frame.type == MDX_LINK_GIVE_UP;
        if (status == MODEX_OK && failed && mdx_fault_read(frame.body, &fault))
            status = mdx_fail(fault.status, "%s", fault.text);
    }
    mdx_buffer_free(&in);
    return status;
}

static modex_status_t speak(struct mdx_other_hosts *hosts, int fd, struct mdx_handshake *handshake)
{
    uint8_t room[MDX_HANDSHAKE_MAX];
    return put(hosts, fd, mdx_handshake_speak(handshake, room), mdx_span(NULL, 0));
}

static modex_status_t hear(struct mdx_other_hosts *hosts, int fd, struct mdx_handshake *handshake)
{
    struct mdx_buffer in = {0};
    modex_status_t status = take(
        hosts, fd, handshake->step == MDX_STEP_RESPONSE ? MDX_PROOF : MDX_HANDSHAKE_MAX, true, &in);
    struct mdx_span heard = mdx_buffer_span(&in);
    if (status == MODEX_OK && mdx_handshake_hear(handshake, &heard) != MDX_MESSAGE)
        status = mdx_fail(MODEX_DENIED, "%s does not hold the secret", whom);
    mdx_buffer_free(&in);
    return status;
}

static modex_status_t adopt_hub(struct mdx_other_hosts *hosts, struct mdx_endpoints *hub)
{
    struct mdx_wait wait = mdx_wait_for(PATIENCE_MS);
    struct mdx_handshake handshake = {&hosts->contact.identity,
                                      .dialled = hosts->contact.root.list[0]};
    struct mdx_buffer in = {0};
    struct mdx_frame join = {0};
    modex_status_t status = mdx_await(hosts->listener, POLLIN, &wait, whom);
    int fd = hosts->neighbours[0].fd = accept4(hosts->listener, NULL, NULL, SOCK_CLOEXEC);
    hosts->connections++;
    if (status == MODEX_OK)
        status = fd < 0 ? mdx_fail_system("accept the hub") : hear(hosts, fd, &handshake);
    if (status == MODEX_OK)
        status = speak(hosts, fd, &handshake);
    if (status == MODEX_OK)
        status = hear(hosts, fd, &handshake);
    if (status == MODEX_OK)
        status = take_frame(hosts, fd, &join, &in);
    if (status == MODEX_OK && !mdx_endpoints_read(join.body, hub))
        status = mdx_fail(MODEX_CORRUPT, "%s did not ask to join", whom);
    mdx_buffer_free(&in);
    return status == MODEX_OK ? put_frame(hosts, fd, &(struct mdx_frame){.type = MDX_LINK_ADOPTED})
                              : status;
}

struct visitor {
    int host, fd;
    struct mdx_handshake handshake;
};

static modex_status_t ask_to_join(struct mdx_other_hosts *hosts, struct visitor *visitor)
{
    struct mdx_frame join =
        mdx_link_frame(MDX_LINK_JOIN, 0, (uint32_t)(visitor->host * hosts->job->per_host));
    join.body = mdx_span("", 1); /* no name, and no endpoint */
    modex_status_t status = hear(hosts, visitor->fd, &visitor->handshake);
    if (status == MODEX_OK)
        status = speak(hosts, visitor->fd, &visitor->handshake);
    return status == MODEX_OK ? put_frame(hosts, visitor->fd, &join) : status;
}

/* One wave of hosts at a time. The first wave stays, as the hub's children. */
static modex_status_t visit(struct mdx_other_hosts *hosts, struct visitor *wave, int count,
                            bool stays)
{
    modex_status_t status = MODEX_OK;
    for (int i = 0; i < count; i++) {
        wave[i].fd = mdx_tcp_connect(&wave[i].handshake.dialled, false);
        if (status == MODEX_OK)
            status = wave[i].fd < 0 ? mdx_fail_system("connect to the hub")
                                    : speak(hosts, wave[i].fd, &wave[i].handshake);
    }
    for (int i = 0; status == MODEX_OK && i < count; i++)
        status = ask_to_join(hosts, &wave[i]);
    for (int i = 0; i < count; i++) {
        if (status == MODEX_OK)
            status = skip_to(hosts, wave[i].fd, stays ? MDX_LINK_ADOPTED : MDX_LINK_REDIRECT);
        /* One machine has too few ports for thousands of connections to linger. */
        setsockopt(wave[i].fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0},
                   sizeof(struct linger));
        if (stays)
            hosts->neighbours[1 + i].fd = wave[i].fd;
        else
            mdx_close(&wave[i].fd);
    }
    hosts->connections += (uint64_t)count;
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
            wave[count++] =
                (struct visitor){host, -1, {&hosts->contact.identity, .dialled = hub->list[0]}};
        if (count == MDX_FAN_OUT || (count > 0 && host == last)) {
            status = visit(hosts, wave, count, mdx_made_up_parent(wave[0].host) == hosts->here);
            count = 0;
        }
    }
    return status;
}

modex_status_t mdx_other_hosts_join(struct mdx_other_hosts *hosts)
{
    const struct mdx_neighbour *neighbours = hosts->neighbours;
    struct mdx_endpoints hub = hosts->contact.root;
    modex_status_t status = hosts->here ? adopt_hub(hosts, &hub) : MODEX_OK;
    if (status == MODEX_OK)
        status = visit_from_below(hosts, &hub);
    for (int i = 1; status == MODEX_OK && i <= hosts->child_count; i++)
        status = put(hosts, neighbours[i].fd, mdx_buffer_span(&neighbours[i].registrations),
                     mdx_span(NULL, 0));
    for (int host = 1; hosts->here && status == MODEX_OK && host < mdx_made_up_hosts(hosts->job);
         host++)
        if (host == hosts->here || mdx_made_up_branch(hosts->here, host) >= 0)
            status = skip_to(hosts, neighbours[0].fd, MDX_LINK_REGISTER);
    if (status == MODEX_OK && hosts->here)
        status =
            put_frame(hosts, neighbours[0].fd,
                      &(struct mdx_frame){.type = MDX_LINK_PLAN,
                                          .body = mdx_buffer_span(&neighbours[0].registrations)});
    for (int i = 1; status == MODEX_OK && i <= hosts->child_count; i++)
        status = skip_to(hosts, neighbours[i].fd, MDX_LINK_PLAN);
    return status;
}

static modex_status_t put_bundles(struct mdx_other_hosts *hosts, const struct mdx_neighbour *from,
                                  enum mdx_link_message type)
{
    struct mdx_frame frame = {.type = (uint8_t)type,
                              .link = {.to = (uint32_t)hosts->here, .from = (uint32_t)from->host},
                              .body = mdx_buffer_span(&from->entries)};
    return put_frame(hosts, from->fd, &frame);
}

modex_status_t mdx_other_hosts_allgather(struct mdx_other_hosts *hosts)
{
    modex_status_t status = MODEX_OK;
    for (int i = 1; status == MODEX_OK && i <= hosts->child_count; i++)
        status = put_bundles(hosts, &hosts->neighbours[i], MDX_LINK_GATHER);
    if (status == MODEX_OK && hosts->here)
        status = skip_to(hosts, hosts->neighbours[0].fd, MDX_LINK_GATHER);
    if (status == MODEX_OK && hosts->here)
        status = put_bundles(hosts, &hosts->neighbours[0], MDX_LINK_SPREAD);
    for (int i = 1; status == MODEX_OK && i <= hosts->child_count; i++)
        status = skip_to(hosts, hosts->neighbours[i].fd, MDX_LINK_SPREAD);
    return status;
}

static modex_status_t answer_one(struct mdx_other_hosts *hosts, int fd)
{
    struct mdx_buffer in = {0};
    struct mdx_buffer out = {0};
    struct mdx_frame frame = {0};
    struct mdx_request ask;
    modex_status_t status = take_frame(hosts, fd, &frame, &in);
    if (status == MODEX_OK && frame.type == MDX_LINK_REQUEST &&
        mdx_request_read(frame.body, &ask)) {
        mdx_write32(&out, MODEX_OK);
        mdx_write_zeros(&out, hosts->job->cards.size);
        if (!out.failed)
            mdx_make_up_card(hosts->job->cards, ask.process, out.data + sizeof(uint32_t));
        struct mdx_frame answer = {
            .type = MDX_LINK_ANSWER,
            .link = {frame.link.from, frame.link.to, .number = frame.link.number},
            .body = mdx_buffer_span(&out)};
        status = out.failed ? mdx_no_memory() : put_frame(hosts, fd, &answer);
    }
    mdx_buffer_free(&in);
    mdx_buffer_free(&out);
    return status;
}

modex_status_t mdx_other_hosts_answer(struct mdx_other_hosts *hosts, int wakeup)
{
    struct pollfd watched[1 + MDX_COUNT(hosts->neighbours)] = {{wakeup, POLLIN, 0}};
    modex_status_t status = MODEX_OK;
    for (size_t i = 1; i < MDX_COUNT(watched); i++)
        watched[i] = (struct pollfd){hosts->neighbours[i - 1].fd, POLLIN, 0};
    while (status == MODEX_OK && poll(watched, MDX_COUNT(watched), -1) > 0 && !watched[0].revents)
        for (size_t i = 1; status == MODEX_OK && i < MDX_COUNT(watched); i++)
            if (watched[i].revents)
                status = answer_one(hosts, watched[i].fd);
    return status;
}

static modex_status_t prepare_host(struct mdx_other_hosts *hosts, int host, struct mdx_codec *codec)
{
    int branch = mdx_made_up_branch(hosts->here, host);
    struct mdx_neighbour *through = hosts->neighbours;
    struct mdx_buffer registration = {0};
    if (branch == host)
        hosts->neighbours[++hosts->child_count].host = host;
    while (branch >= 0 && through->host != branch)
        through++;
    modex_status_t status = mdx_made_up_registration(hosts->job, host, &registration);
    if (hosts->here)
        mdx_write(&hosts->neighbours[0].registrations, mdx_buffer_span(&registration));
    if (branch >= 0) {
        uint8_t header[MDX_FRAME_HEADER];
        mdx_frame_header(
            &(struct mdx_frame){.type = MDX_LINK_REGISTER, .body = mdx_buffer_span(&registration)},
            header);
        mdx_write(&through->registrations, mdx_span(header, sizeof header));
        mdx_write(&through->registrations, mdx_buffer_span(&registration));
    }
    mdx_buffer_free(&registration);
    if (status == MODEX_OK && host != hosts->here && hosts->job->peers == 0)
        status = mdx_made_up_entry(hosts->job, host, codec, &through->entries);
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
    *hosts = (struct mdx_other_hosts){.job = job, .here = here, .listener = -1};
    for (size_t i = 0; i < MDX_COUNT(hosts->neighbours); i++) {
        hosts->neighbours[i].fd = -1;
        mdx_tag_write(&hosts->neighbours[i].entries, (struct mdx_tag){.kind = MDX_ALLGATHER});
        mdx_write32(&hosts->neighbours[i].entries, 0);
    }
    modex_status_t status = mdx_handshake_prepare();
    for (int host = 0; status == MODEX_OK && host < mdx_made_up_hosts(job); host++)
        status = prepare_host(hosts, host, &codec);
    mdx_codec_free(&codec);
    return status == MODEX_OK && here ? invite(hosts) : status;
}

void mdx_other_hosts_close(struct mdx_other_hosts *hosts)
{
    for (size_t i = 0; i < MDX_COUNT(hosts->neighbours); i++) {
        mdx_close(&hosts->neighbours[i].fd);
        mdx_buffer_free(&hosts->neighbours[i].registrations);
        mdx_buffer_free(&hosts->neighbours[i].entries);
    }
    mdx_close(&hosts->listener);
}
