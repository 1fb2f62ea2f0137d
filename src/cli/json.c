#include "cli/json.h"

#include "base/text.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

enum { INDENT = 2 };

/* DEL and the C1 controls are legal in JSON, but a terminal would act on them. */
static void write_character(FILE *out, struct mdx_span character)
{
    uint8_t lead = character.data[0];
    if (lead == '"' || lead == '\\')
        fprintf(out, "\\%c", lead);
    else if (lead == '\n')
        fputs("\\n", out);
    else if (lead < 0x20 || lead == 0x7f)
        fprintf(out, "\\u%04x", lead);
    else if (lead == 0xc2 && character.data[1] < 0xa0)
        fprintf(out, "\\u%04x", character.data[1]);
    else
        fwrite(character.data, 1, character.size, out);
}

static void write_quoted(FILE *out, struct mdx_span text)
{
    fputc('"', out);
    for (;;) {
        size_t length = mdx_utf8_length(text);
        struct mdx_span character;
        if (!mdx_read_span(&text, mdx_max(length, 1), &character))
            break;
        if (length > 0)
            write_character(out, character);
        else
            fputs("\\ufffd", out);
    }
    fputc('"', out);
}

static void start_line(const struct mdx_json *json)
{
    fprintf(json->out, "\n%*s", json->depth * INDENT, "");
}

static void begin_value(struct mdx_json *json, const char *name)
{
    if (json->depth > 0) {
        fputs(json->has_items ? "," : "", json->out);
        start_line(json);
    }
    if (name) {
        write_quoted(json->out, mdx_text(name));
        fputs(": ", json->out);
    }
}

static void end_value(struct mdx_json *json)
{
    json->has_items = true;
    if (json->depth == 0)
        fputc('\n', json->out);
}

static void begin_container(struct mdx_json *json, const char *name, char bracket)
{
    begin_value(json, name);
    fputc(bracket, json->out);
    json->depth++;
    json->has_items = false;
}

static void end_container(struct mdx_json *json, char bracket)
{
    json->depth--;
    if (json->has_items)
        start_line(json);
    fputc(bracket, json->out);
    end_value(json);
}

static void write_word(struct mdx_json *json, const char *name, const char *word)
{
    begin_value(json, name);
    fputs(word, json->out);
    end_value(json);
}

void mdx_json_begin_object(struct mdx_json *json, const char *name)
{
    begin_container(json, name, '{');
}

void mdx_json_end_object(struct mdx_json *json)
{
    end_container(json, '}');
}

void mdx_json_begin_array(struct mdx_json *json, const char *name)
{
    begin_container(json, name, '[');
}

void mdx_json_end_array(struct mdx_json *json)
{
    end_container(json, ']');
}

void mdx_json_string(struct mdx_json *json, const char *name, struct mdx_span value)
{
    begin_value(json, name);
    write_quoted(json->out, value);
    end_value(json);
}

void mdx_json_text(struct mdx_json *json, const char *name, const char *value)
{
    if (value)
        mdx_json_string(json, name, mdx_text(value));
    else
        mdx_json_null(json, name);
}

void mdx_json_integer(struct mdx_json *json, const char *name, int64_t value)
{
    char digits[32];
    snprintf(digits, sizeof digits, "%" PRId64, value);
    write_word(json, name, digits);
}

/* The program never calls setlocale, so the decimal point is a point. */
void mdx_json_real(struct mdx_json *json, const char *name, double value)
{
    char digits[32];
    snprintf(digits, sizeof digits, "%.*g", DBL_DIG, value);
    write_word(json, name, isfinite(value) ? digits : "null");
}

void mdx_json_bool(struct mdx_json *json, const char *name, bool value)
{
    write_word(json, name, value ? "true" : "false");
}

void mdx_json_null(struct mdx_json *json, const char *name)
{
    write_word(json, name, "null");
}
