/* What hubs say before there is a tree: the contact info, the handshake, registrations and the
 * plan.
 */
#include "../../tests/support/lone_core.h"
#include "forge.h"
#include "overlay/census.h"
#include "overlay/handshake.h"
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

/* It succeeds exactly if nothing was changed: no byte on the way, nor the secret or the endpoint.
 */
static void shake_hands(struct mdx_span choices)
{
    struct mdx_identity identities[2] = {{.link_secret = "secret"}, {.link_secret = "secret"}};
    struct mdx_handshake sides[2] = {{.identity = &identities[0]}, {.identity = &identities[1]}};
    uint32_t flaw = choose(&choices, 6);
    uint32_t at = choose(&choices, 256);
    uint8_t change = (uint8_t)choose(&choices, 256);
    bool heard = true;
    if (flaw == 3)
        ((uint8_t *)identities[1].link_secret)[at % MDX_TOKEN_LENGTH] ^= change;
    if (flaw == 4)
        ((uint8_t *)&sides[1].dialled)[at % sizeof sides[1].dialled] ^= change;
    REQUIRE(mdx_handshake_prepare() == MODEX_OK);
    for (uint32_t step = 0; heard && step < MDX_STEP_DONE; step++) {
        uint8_t room[MDX_HANDSHAKE_MAX];
        struct mdx_span said = mdx_handshake_speak(&sides[step % 2], room);
        struct mdx_span cut = mdx_span(room, at % said.size);
        room[cut.size] ^= flaw == step ? change : 0;
        REQUIRE(mdx_handshake_hear(&sides[1 - step % 2], &cut) == MDX_NEED_MORE);
        heard = mdx_handshake_hear(&sides[1 - step % 2], &said) == MDX_MESSAGE;
    }
    REQUIRE(heard == (flaw == 5 || change == 0));
    struct mdx_handshake listener = {.identity = identities};
    REQUIRE(mdx_handshake_hear(&listener, &choices) != MDX_MESSAGE);
}

/* In a plan that is accepted, every host has a way to the root. */
static void read_plan(struct mdx_span bytes, int own_rank)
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

static void take_census(struct mdx_span choices)
{
    struct mdx_census census = {.size = RANKS};
    struct mdx_buffer plan = {0};
    modex_status_t status = MODEX_OK;
    while (status == MODEX_OK && census.counted < RANKS && choices.size > 0) {
        struct mdx_buffer forged = {0};
        if (choose(&choices, 8) == 7)
            mdx_write(&forged, choose_bytes(&choices, 255));
        else
            forge_registration(&choices, &forged);
        struct mdx_buffer exact = exact_copy(mdx_buffer_span(&forged));
        status = mdx_census_add(&census, mdx_buffer_span(&exact));
        mdx_buffer_free(&exact);
        mdx_buffer_free(&forged);
    }
    REQUIRE(census.counted <= RANKS && *mdx_census_name_missing(&census).text);
    if (status == MODEX_OK && census.counted == RANKS) {
        REQUIRE(mdx_census_write_plan(&census, &plan) == MODEX_OK);
        read_plan(mdx_buffer_span(&plan), (int)choose(&choices, RANKS));
    }
    mdx_buffer_free(&plan);
    mdx_census_free(&census);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    read_contact(mdx_span(data, size));
    shake_hands(mdx_span(data, size));
    read_plan(mdx_span(data, size), (int)(size % RANKS));
    take_census(mdx_span(data, size));
    return 0;
}
