// Brings a file of text into UTF-8.
#ifndef FORMATS_TABLE_ENCODING_H
#define FORMATS_TABLE_ENCODING_H

#include "formats/support/spool.h"
#include "formats/support/text.h"

// `encoding` is one of iconv's names, or NULL to detect it. If that took a guess, `guessed` is set
// to the name. A byte-order mark stays, as that of UTF-8.
bool convert_to_utf8(const reporter *to, spool *file, const char *encoding, short_text *guessed);

#endif
