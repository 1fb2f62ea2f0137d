#include "runtime/binding.h"

#include "base/error.h"

#include <stdlib.h>

/* The places within one object of `map_by`. */
struct share {
    int first, count;
    int taken; /* may exceed the count */
};

static int count_places(const struct mdx_binding *binding)
{
    return (int)(binding->places.size / sizeof(struct mdx_cpus));
}

static const struct mdx_cpus *place_at(const struct mdx_binding *binding, int index)
{
    return (const struct mdx_cpus *)(const void *)binding->places.data + index;
}

static struct mdx_cpus intersect(const struct mdx_cpus *a, const struct mdx_cpus *b)
{
    struct mdx_cpus both;
    CPU_AND_S(sizeof both.bits, both.bits, a->bits, b->bits);
    return both;
}

static bool overlap(const struct mdx_cpus *a, const struct mdx_cpus *b)
{
    struct mdx_cpus both = intersect(a, b);
    return mdx_cpus_count(&both) > 0;
}

/* Units that are left over make no place. */
static void add_places(struct mdx_binding *binding, const struct mdx_objects *units,
                       struct mdx_cpus within)
{
    struct mdx_cpus place = {0};
    for (int i = 0, joined = 0; i < units->count; i++) {
        if (!overlap(&within, &units->cpus[i]))
            continue;
        CPU_OR_S(sizeof place.bits, place.bits, place.bits, units->cpus[i].bits);
        if (++joined % binding->width == 0) {
            mdx_write(&binding->places, mdx_span(&place, sizeof place));
            place = (struct mdx_cpus){0};
        }
    }
}

static modex_status_t divide(struct mdx_binding *binding, const struct mdx_objects *mapped,
                             const struct mdx_objects *units, struct share *shares)
{
    struct mdx_objects bounds;
    modex_status_t status =
        mdx_objects_find(&bounds, binding->is_pe && binding->width > 1 ? MDX_PACKAGE : MDX_HOST);
    for (int i = 0; status == MODEX_OK && i < mapped->count; i++) {
        shares[i].first = count_places(binding);
        for (int bound = 0; bound < bounds.count; bound++)
            add_places(binding, units, intersect(&mapped->cpus[i], &bounds.cpus[bound]));
        shares[i].count = count_places(binding) - shares[i].first;
    }
    free(bounds.cpus);
    return status == MODEX_OK ? mdx_buffer_status(&binding->places) : status;
}

static modex_status_t too_wide(const struct mdx_binding *binding)
{
    return mdx_fail(MODEX_INVALID, "cannot bind a rank to %d %s: %s has fewer that modex may use",
                    binding->width, binding->bind_to == MDX_CORE ? "cores" : "of those",
                    binding->map_by != MDX_HOST ? "an object that ranks are mapped to"
                    : binding->is_pe            ? "each package"
                                                : "this host");
}

/* An object that is full is passed over until all are. */
static modex_status_t deal(struct mdx_binding *binding, struct share *shares, int objects,
                           int ranks)
{
    int places = count_places(binding);
    if (places == 0)
        return too_wide(binding);
    for (int rank = 0, at = objects - 1; rank < ranks; rank++) {
        if (binding->per_object)
            at = rank / binding->per_object % objects;
        else
            do
                at = (at + 1) % objects;
            while (shares[at].taken >= shares[at].count * (rank / places + 1));
        if (shares[at].count == 0)
            return too_wide(binding);
        binding->place_of[rank] = shares[at].first + shares[at].taken++ % shares[at].count;
    }
    return MODEX_OK;
}

static int compare(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

static modex_status_t settle(struct mdx_binding *binding, const struct share *shares, int objects,
                             int units, int ranks)
{
    int used = 0;
    for (int i = 0; i < objects; i++)
        used += shares[i].taken < shares[i].count ? shares[i].taken : shares[i].count;
    if (binding->is_pe && used < ranks && used * binding->width < units)
        return mdx_fail(MODEX_INVALID,
                        "cannot bind %d ranks with PE=%d: only %d fit without crossing a package "
                        "or an object that they are mapped to (--bind-to core:%d may cross them)",
                        ranks, binding->width, used, binding->width);
    if (binding->fills && (used == ranks || binding->bind_to <= binding->map_by))
        qsort(binding->place_of, (size_t)ranks, sizeof *binding->place_of, compare);
    return MODEX_OK;
}

static modex_status_t follow_levels(struct mdx_binding *binding, int ranks)
{
    struct mdx_objects mapped;
    struct mdx_objects units = {0};
    struct share *shares = NULL;
    modex_status_t status = mdx_objects_find(&mapped, binding->map_by);
    if (status == MODEX_OK)
        status = mdx_objects_find(&units, binding->bind_to);
    if (status == MODEX_OK) {
        shares = calloc((size_t)mapped.count, sizeof *shares);
        status = shares ? divide(binding, &mapped, &units, shares) : mdx_no_memory();
    }
    if (status == MODEX_OK)
        status = deal(binding, shares, mapped.count, ranks);
    if (status == MODEX_OK)
        status = settle(binding, shares, mapped.count, units.count, ranks);
    free(shares);
    free(units.cpus);
    free(mapped.cpus);
    return status;
}

static modex_status_t follow_list(struct mdx_binding *binding, int ranks)
{
    struct mdx_cpus allowed;
    int listed = count_places(binding);
    modex_status_t status = mdx_cpus_allowed(&allowed);
    for (int i = 0; status == MODEX_OK && i < listed && i < ranks; i++) {
        struct mdx_cpus usable = intersect(&allowed, place_at(binding, i));
        if (mdx_cpus_count(&usable) < mdx_cpus_count(place_at(binding, i)))
            status =
                mdx_fail(MODEX_INVALID, "cannot bind rank %d to a CPU that modex may not use", i);
    }
    if (status != MODEX_OK)
        return status;
    for (int rank = 0; rank < ranks; rank++)
        binding->place_of[rank] = rank < listed || binding->list_repeats ? rank % listed : listed;
    mdx_write(&binding->places, mdx_span(&allowed, sizeof allowed));
    return mdx_buffer_status(&binding->places);
}

modex_status_t mdx_binding_open(struct mdx_binding *binding, int ranks)
{
    binding->place_of = calloc((size_t)ranks, sizeof *binding->place_of);
    if (!binding->place_of)
        return mdx_no_memory();
    return count_places(binding) > 0 ? follow_list(binding, ranks) : follow_levels(binding, ranks);
}

struct mdx_cpus mdx_binding_of(const struct mdx_binding *binding, int rank)
{
    return *place_at(binding, binding->place_of[rank]);
}

void mdx_binding_close(struct mdx_binding *binding)
{
    mdx_buffer_free(&binding->places);
    free(binding->place_of);
}
