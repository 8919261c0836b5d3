// The JSON objects in which a plugin describes a device.
#include "details.h"

#include "common/format.h"

#include <stdio.h>
#include <string.h>

enum { LABEL_WIDTH = 18 };

void add_details(json_t *object, const char *text)
{
    json_t *details = text ? json_loads(text, 0, NULL) : json_object();
    if (json_object_update_missing_new(object, details) != 0)
        json_object_set_new(object, "details_error",
                            json_string("the plugin's details are not JSON"));
}

// Without quotes and brackets.
static void print_value(json_t *value)
{
    const char *separator = "";
    for (size_t i = 0; i < json_array_size(value); i++, separator = ", ") {
        fputs(separator, stdout);
        print_value(json_array_get(value, i));
    }
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at)) {
        printf("%s%s: ", separator, json_object_iter_key(at));
        print_value(json_object_iter_value(at));
        separator = ", ";
    }
    if (json_is_string(value))
        fputs(json_string_value(value), stdout);
    else if (json_is_boolean(value))
        fputs(json_is_true(value) ? "yes" : "no", stdout);
    else if (json_is_number(value))
        printf("%.15g", json_number_value(value));
}

void print_details(json_t *details)
{
    for (void *at = json_object_iter(details); at; at = json_object_iter_next(details, at)) {
        const char *name = json_object_iter_key(at);
        json_t *value = json_object_iter_value(at);
        const char *last_word = strrchr(name, '_');
        bool is_size = last_word && strcmp(last_word, "_bytes") == 0 && json_is_integer(value);
        int length = (int)(is_size ? (size_t)(last_word - name) : strlen(name));
        printf("      ");
        for (int i = 0; i < length; i++)
            putchar(name[i] == '_' ? ' ' : name[i]);
        printf("%*s ", length < LABEL_WIDTH ? LABEL_WIDTH - length : 0, "");
        if (is_size)
            fputs(format_bytes(json_integer_value(value)).text, stdout);
        else
            print_value(value);
        putchar('\n');
    }
}
