/* What hubs say before there is a tree: the contact info, the handshake, registrations and the node
 * map. */
#include "../../tests/support/lone_core.h"
#include "forge.h"
#include "format/contact.h"
#include "overlay/cipher.h"
#include "overlay/registry.h"
#include "support.h"

enum { RANKS = 4 };

static void read_contact(struct mdx_span bytes)
{
    struct mdx_contact contact;
    struct mdx_buffer again = {0};
    if (mdx_contact_read(bytes, &contact) != MODEX_OK)
        return;
    REQUIRE(contact.size >= 1 && contact.root.count <= MDX_ENDPOINTS_MAX);
    REQUIRE(strlen(contact.identity.token) <= MDX_TOKEN_LENGTH);
    mdx_contact_write(&again, &contact);
    REQUIRE(again.size == bytes.size);
    memcpy(again.data + 8, bytes.data + 8, 2); /* any number but 0 reads as "supervised" */
    REQUIRE(mdx_equal(mdx_buffer_span(&again), bytes));
    mdx_buffer_free(&again);
}

/* A record opens exactly if nothing was changed: no byte on the way, nor the secret. */
static void shake_hands(struct mdx_span choices)
{
    struct mdx_identity identities[2] = {{.link_secret = "secret"}, {.link_secret = "secret"}};
    struct mdx_cipher sides[2] = {0};
    struct mdx_buffer said[3] = {0};
    struct mdx_hello hello = {.link = 7};
    uint8_t bytes[MDX_RECORD_MAX];
    uint32_t flaw = choose(&choices, 5);
    uint32_t at = choose(&choices, 256);
    uint8_t change = (uint8_t)choose(&choices, 256);
    struct mdx_span card = choose_bytes(&choices, 64);
    struct mdx_record_head head = {at, change, .size = (uint32_t)card.size};
    bool heard = true;
    if (flaw == 3)
        ((uint8_t *)identities[1].link_secret)[at % MDX_TOKEN_LENGTH] ^= change;
    REQUIRE(mdx_cipher_prepare() == MODEX_OK);
    mdx_cipher_write_hello(sides, identities, hello, said);
    for (uint32_t step = 0; heard && step < MDX_COUNT(said); step++) {
        uint32_t hearer = 1 - step % 2;
        said[step].data[at % said[step].size] ^= flaw == step ? change : 0;
        struct mdx_span in = mdx_buffer_span(&said[step]);
        heard = MDX_MESSAGE ==
                (step == 0
                     ? mdx_cipher_read_hello(&sides[1], &identities[1], &in, &hello)
                     : mdx_cipher_open(&sides[hearer], &identities[hearer], &in, bytes, &said[2]));
        REQUIRE(!heard || step == 0 || mdx_equal(mdx_span(bytes, sides[hearer].head.size), card));
        if (heard && step == 0)
            mdx_cipher_answer(&sides[1], &identities[1], &said[1]);
        if (heard && step < 2)
            mdx_cipher_seal(&sides[hearer], head, card.data, &said[step + 1]);
    }
    REQUIRE(heard == (flaw == 4 || change == 0));
    REQUIRE(mdx_cipher_read_hello(&(struct mdx_cipher){0}, identities, &choices, &hello) !=
            MDX_MESSAGE);
    for (size_t i = 0; i < MDX_COUNT(said); i++)
        mdx_buffer_free(&said[i]);
}

/* In a node map that is accepted, every host has a way to the root. */
static void read_node_map(struct mdx_span bytes, int own_rank)
{
    struct lone_core lone = {0};
    bool accepted = open_lone_core(&lone, bytes, RANKS, own_rank) == MODEX_OK;
    const struct mdx_node *hosts = (const void *)lone.node_map.hosts.data;
    REQUIRE(!accepted || mdx_local_rank(&lone.core, own_rank));
    for (int host = 0; accepted && host < lone.core.layout.host_count; host++)
        for (int at = host, depth = 0; at != 0; at = hosts[at].parent)
            REQUIRE(at > 0 && at < lone.core.layout.host_count && ++depth < RANKS);
    close_lone_core(&lone);
}

static void fill_registry(struct mdx_span choices)
{
    struct mdx_registry registry = {.size = RANKS};
    struct mdx_buffer map = {0};
    modex_status_t status = MODEX_OK;
    while (status == MODEX_OK && registry.counted < RANKS && choices.size > 0) {
        struct mdx_buffer forged = {0};
        if (choose(&choices, 8) == 7)
            mdx_write(&forged, choose_bytes(&choices, 255));
        else
            forge_registration(&choices, &forged);
        struct mdx_buffer exact = exact_copy(mdx_buffer_span(&forged));
        status = mdx_registry_add(&registry, mdx_buffer_span(&exact));
        mdx_buffer_free(&exact);
        mdx_buffer_free(&forged);
    }
    REQUIRE(registry.counted <= RANKS && *mdx_registry_name_missing(&registry).text);
    if (status == MODEX_OK && registry.counted == RANKS) {
        REQUIRE(mdx_registry_write_map(&registry, &map) == MODEX_OK);
        read_node_map(mdx_buffer_span(&map), (int)choose(&choices, RANKS));
    }
    mdx_buffer_free(&map);
    mdx_registry_free(&registry);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    read_contact(mdx_span(data, size));
    shake_hands(mdx_span(data, size));
    read_node_map(mdx_span(data, size), (int)(size % RANKS));
    fill_registry(mdx_span(data, size));
    return 0;
}
