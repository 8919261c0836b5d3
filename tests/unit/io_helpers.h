// What the tests of libnngrad-io share.
#ifndef UNIT_IO_HELPERS_H
#define UNIT_IO_HELPERS_H

#include "support/support.h"

#include <nngrad/io.h>

#include <locale.h>

#define DATA SOURCE_DIRECTORY "/tests/data/"
#define STORED SOURCE_DIRECTORY "/tests/compat/stored/"

// In [0, 1).
static inline double next_random(uint64_t *seed)
{
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    return (double)(*seed >> 11) * 0x1p-53;
}

static inline void assert_same_files(const char *a, const char *b)
{
    assert_succeeded(run_command("cmp '%s' '%s'", a, b));
}

// Skips the test if what has just failed needs a library that the build lacks.
static inline void skip_without_library(nn_context *nn)
{
    if (nn_error_code(nn) == NN_ERROR_UNSUPPORTED && strstr(nn_error_message(nn), "this build ")) {
        nn_clear_error(nn);
        skip();
    }
    assert_ok(nn);
}

// Of the last JSON line that has it.
static inline double last_member(const char *json, const char *name)
{
    const char *key = formatted("\"%s\": ", name);
    const char *found = NULL;
    for (const char *at = json; (at = strstr(at, key)); at++)
        found = at + strlen(key);
    assert_non_null(found);
    return found ? strtod(found, NULL) : NAN;
}

static inline const char *output_of(command_result result)
{
    assert_succeeded(result);
    return result.out;
}

// A safetensors file in memory, with this header and these bytes after it.
static inline nn_arrays *parse_safetensors(nn_context *nn, const char *header, const void *body,
                                           size_t bytes)
{
    static _Alignas(8) char file[1024];
    uint64_t length = strlen(header);
    memcpy(file, &length, sizeof length);
    memcpy(file + sizeof length, header, length + 1);
    memcpy(file + sizeof length + length, body, bytes);
    return nn_arrays_parse(nn, file, sizeof length + length + bytes);
}

// Gives the program a decimal comma, as de_DE has, through a locale that is compiled here.
static inline void use_decimal_comma(void)
{
    char charmap[4096] = "<code_set_name> TINY\n<escape_char> /\nCHARMAP\n";
    for (int c = 0; c < 128; c++)
        sprintf(charmap + strlen(charmap), "<U%04X> /x%02x\n", c, c);
    write_text("charmap", formatted("%sEND CHARMAP\n", charmap));
    write_text("source", "LC_NUMERIC\ndecimal_point \",\"\nthousands_sep \".\"\ngrouping 3;3\n"
                         "END LC_NUMERIC\n");
    if (run_command("localedef -c -f ./charmap -i ./source ./comma").status == 127)
        skip(); // there is no such command
    setenv("LOCPATH", temporary_path(""), 1);
    assert_non_null(setlocale(LC_NUMERIC, "comma"));
    assert_string_equal(formatted("%g", 0.5), "0,5");
}

// Rows of "size,weight,colour,price,kind". The price is 3 size - 2 weight + 100, and 10 more if
// red; the kind says whether that is above 108.
static inline const char *write_shop(const char *name, int rows)
{
    static const char *const colours[] = {"red", "green", "blue"};
    const char *path = temporary_path(name);
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fprintf(file, "size,weight,colour,price,kind\n");
    uint64_t seed = 1;
    for (int i = 0; i < rows; i++) {
        double size = round(1000 * next_random(&seed)) / 100;
        double weight = round(1000 * next_random(&seed)) / 100;
        double price = 3 * size - 2 * weight + 100 + (i % 3 ? 0 : 10);
        fprintf(file, "%.2f,%.2f,%s,%.2f,%s\n", size, weight, colours[i % 3], price,
                price > 108 ? "dear" : "cheap");
    }
    assert_int_equal(fclose(file), 0);
    return path;
}

#endif
