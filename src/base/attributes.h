/* Compiler checks that the whole source asks for. */
#ifndef MDX_BASE_ATTRIBUTES_H
#define MDX_BASE_ATTRIBUTES_H

#define MDX_MUST_USE __attribute__((warn_unused_result))
#define MDX_PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))
#define MDX_COUNT(array) (sizeof(array) / sizeof((array)[0]))

#endif
