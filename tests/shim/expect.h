/* What the shims' test clients share. They know nothing of modex, so that they also build against
 * Slurm's headers and libraries. */
#ifndef TESTS_SHIMS_EXPECT_H
#define TESTS_SHIMS_EXPECT_H

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define EXPECT(condition) expect(condition, #condition, __LINE__)
#define OK(call) EXPECT((call) == 0)
#define SAME(a, b) EXPECT(strcmp(a, b) == 0)

static inline void expect(bool holds, const char *condition, int line)
{
    if (holds)
        return;
    fprintf(stderr, "line %d: expected %s\n", line, condition);
    _Exit(1);
}

struct name {
    char text[64];
};

static inline struct name numbered(const char *stem, int number)
{
    struct name name;
    snprintf(name.text, sizeof name.text, "%s%d", stem, number);
    return name;
}

/* Text of `length` characters that runs through all 255 of them. The caller frees it. */
static inline char *pattern(size_t length, int seed)
{
    char *text = calloc(length + 1, 1);
    EXPECT(text != NULL);
    for (size_t i = 0; i < length; i++)
        text[i] = (char)(1 + (i + (size_t)seed) % 255);
    return text;
}

struct scenario {
    const char *name;
    void (*run)(void);
};

/* `scenarios` ends with an empty one. */
static inline void run_scenario(const struct scenario *scenarios, const char *name)
{
    while (scenarios->name && strcmp(scenarios->name, name) != 0)
        scenarios++;
    EXPECT(scenarios->name != NULL);
    scenarios->run();
}

#endif
