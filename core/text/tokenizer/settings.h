// Reads the parts of a tokenizer.json, and refuses what is not understood.
#ifndef TEXT_TOKENIZER_SETTINGS_H
#define TEXT_TOKENIZER_SETTINGS_H

#include "formats/support/json.h"
#include "text/tokenizer/finder.h"

#include <nngrad/io/tokenizer.h>

typedef struct tokenizer_part tokenizer_part;
typedef bool part_reader(const tokenizer_part *part);

// A list of these ends with an empty one.
typedef struct part_type {
    const char *name;
    part_reader *read;
    const char *settings; // all that it may have, with spaces between
} part_type;

struct tokenizer_part {
    nn_tokenizer *owner;
    const json_t *json;
    const char *role;       // such as "normalizer"
    const char *type;       // such as "Replace"; "" if it has none
    const part_type *types; // of that role
    int depth;              // in sequences
};

// NULL on failure. The file's U+0000 are kept, but only `tokenizer_text` gives them back.
json_t *load_tokenizer_json(nn_tokenizer *self, const reporter *to, const char *path);

// A JSON string's text, with a zero after it. The first may lie in the JSON, and the second lasts
// as long as the tokenizer. Each is empty on failure.
span tokenizer_text(nn_tokenizer *self, const json_t *string);
span tokenizer_keep_text(nn_tokenizer *self, const json_t *string);
span tokenizer_keep_span(nn_tokenizer *self, span text);

// Reads a part by its "type", or by `part.type` if it has none. JSON's null is no part.
bool read_tokenizer_part(tokenizer_part part);
bool read_part_sequence(const tokenizer_part *part, const char *key);

bool part_has_only(const tokenizer_part *part, const char *settings);
bool part_refuse(const tokenizer_part *part, const char *key, const char *wanted); // gives false

// A setting that is absent or null gives `usual`; a text with none must be there. One of the wrong
// type fails the context, so a reader can take them all and ask `part_is_read` once.
bool part_flag(const tokenizer_part *part, const char *key, bool usual);
int64_t part_count(const tokenizer_part *part, const char *key, int64_t usual);
span part_text(const tokenizer_part *part, const char *key, const char *usual);
span part_character(const tokenizer_part *part, const char *key);
int part_choice(const tokenizer_part *part, const char *key, const char *choices, int usual); // a|b
finder part_pattern(const tokenizer_part *part);
bool part_is_read(const tokenizer_part *part);

// Metaspace's, as a pre-tokenizer and as a decoder.
typedef enum prepend_scheme { PREPEND_ALWAYS, PREPEND_FIRST, PREPEND_NEVER } prepend_scheme;
prepend_scheme part_prepend_scheme(const tokenizer_part *part);
#define METASPACE_SETTINGS "replacement str_rep add_prefix_space prepend_scheme split"
#define BYTE_LEVEL_SETTINGS "add_prefix_space trim_offsets use_regex"

extern const part_type normalizer_types[];
extern const part_type pre_tokenizer_types[];

#endif
