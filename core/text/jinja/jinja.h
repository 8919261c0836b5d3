// Jinja templates over JSON values, in the environment that transformers gives a chat template.
#ifndef TEXT_JINJA_JINJA_H
#define TEXT_JINJA_JINJA_H

#include "formats/support/json.h"

typedef struct jinja_template jinja_template;

// NULL on failure, which names the line.
jinja_template *jinja_parse(const reporter *to, span source);

// `variables` is an object, which is not changed. Gives a new string, or NULL on failure.
json_t *jinja_render(const reporter *to, const jinja_template *parsed, json_t *variables);

void jinja_free(jinja_template *parsed); // accepts NULL

#endif
