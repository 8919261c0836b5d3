// The parts of an .xlsx workbook: its list of sheets, its shared strings and its styles.
#include "formats/support/names.h"
#include "formats/table/sheet.h"

#include <stdlib.h>
#include <string.h>

#define WORKBOOK "xl/workbook.xml"

static bool has_member(zip_t *archive, const char *name)
{
    return zip_name_locate(archive, name, ZIP_FL_NOCASE) >= 0;
}

bool workbook_recognize(const spool *file)
{
    archive_file source = {.to = QUIETLY, .bytes = file};
    zip_t *archive = archive_recognize(file) ? archive_open(&source) : NULL;
    if (!archive)
        return false;
    bool found = has_member(archive, WORKBOOK) || has_member(archive, "[Content_Types].xml") ||
                 has_member(archive, "mimetype");
    zip_discard(archive);
    return found;
}

// ---- Styles -------------------------------------------------------------------------------------

// ECMA-376 gives these numbers to its built-in formats; those from 27 to 58 are East Asian.
static cell_style built_in_style(long id)
{
    if ((id >= 18 && id <= 21) || (id >= 32 && id <= 33) || (id >= 45 && id <= 47))
        return (cell_style){.kind = AS_TIME};
    if ((id >= 14 && id <= 22) || (id >= 27 && id <= 36) || (id >= 50 && id <= 58))
        return (cell_style){.kind = AS_DATE};
    if (id == 2)
        return (cell_style){AS_NUMBER, 1, 2};
    return (cell_style){.kind = id == 9 || id == 10 ? AS_PERCENT : AS_NUMBER};
}

// The letters and signs of a format that stand for something, in lower case.
static short_text placeholders(const char *code)
{
    short_text found = {""};
    for (size_t used = 0; *code && *code != ';' && used + 1 < sizeof found.text; code++) {
        bool elapsed = *code == '[' && code[1] && strchr("hms", code[1] | 0x20) &&
                       (code[2] == ']' || code[2] == code[1]);
        if (elapsed)
            found.text[used++] = 'h';
        if (*code == '"' || *code == '[')
            code = strchrnul(code + 1, *code == '"' ? '"' : ']');
        else if (strchr("\\_*", *code))
            code++;
        else
            found.text[used++] = ascii_lower(*code);
        if (!*code)
            break;
    }
    return found;
}

static cell_style style_of(const char *code)
{
    enum { MOST_ZEROS = 30 };
    short_text found = placeholders(code);
    const char *shown = found.text;
    bool clock = strpbrk(shown, "hs");
    if (strpbrk(shown, "yd") || (!clock && strchr(shown, 'm')))
        return (cell_style){.kind = AS_DATE};
    if (clock || strchr(shown, '%'))
        return (cell_style){.kind = clock ? AS_TIME : AS_PERCENT};
    size_t digits = strspn(code, "0");
    size_t places = code[digits] == '.' ? strspn(code + digits + 1, "0") : 0;
    bool zeros = !code[digits + places + (places > 0)] && digits + places <= MOST_ZEROS;
    return zeros ? (cell_style){AS_NUMBER, (int)digits, (int)places} : (cell_style){0};
}

typedef struct style_reader {
    workbook *book;
    names ids; // of the workbook's own formats
    cell_style *formats;
    size_t capacity;
    bool in_cell_styles;
} style_reader;

static bool open_style(xml_reader *reader, const char *name, const char **attributes)
{
    style_reader *state = reader->user;
    workbook *book = state->book;
    const char *id = xml_attribute(attributes, "numFmtId");
    state->in_cell_styles |= strcmp(name, "cellXfs") == 0;
    if (strcmp(name, "numFmt") == 0) {
        int32_t index = names_add(book->to, &state->ids, span_of(id));
        if (index < 0 || !RESERVE(book->to, state->formats, state->capacity, index + 1))
            return false;
        state->formats[index] = style_of(xml_attribute(attributes, "formatCode"));
    } else if (strcmp(name, "xf") == 0 && state->in_cell_styles) {
        int32_t index = names_find(&state->ids, span_of(id));
        if (!RESERVE(book->to, book->styles, book->style_capacity, book->style_count + 1))
            return false;
        book->styles[book->style_count++] =
            index < 0 ? built_in_style(strtol(id, NULL, 10)) : state->formats[index];
    }
    return true;
}

static bool close_style(xml_reader *reader, const char *name)
{
    reader->done = strcmp(name, "cellXfs") == 0;
    return !reader->done;
}

static bool read_styles(workbook *book, const char *member)
{
    style_reader state = {.book = book};
    xml_reader reader = {book->to, open_style, close_style, .user = &state};
    bool good = xml_read(&reader, book->archive, member);
    names_free(&state.ids);
    free(state.formats);
    return good;
}

// ---- Shared strings -----------------------------------------------------------------------------

static bool open_string(xml_reader *reader, const char *name, const char **attributes)
{
    (void)attributes;
    if (strcmp(name, "si") == 0)
        reader->text.length = 0;
    return true;
}

static bool end_string(workbook *book)
{
    return spool_append(book->to, &book->string_ends, &book->strings.bytes, sizeof(size_t));
}

static bool close_string(xml_reader *reader, const char *name)
{
    workbook *book = reader->user;
    return strcmp(name, "si") != 0 ||
           (spool_append(book->to, &book->strings, reader->text.text, reader->text.length) &&
            end_string(book));
}

// ---- The list of sheets -------------------------------------------------------------------------

typedef struct listed_sheet {
    char *member; // NULL for a chart
    bool hidden;
} listed_sheet;

typedef struct contents {
    workbook *book;
    names titles;
    names links; // for each sheet, the ID of the relationship that names its member
    listed_sheet *sheets;
    size_t capacity;
    char *strings;
    char *styles;
} contents;

static bool is_true(const char *text)
{
    return strcmp(text, "1") == 0 || strcmp(text, "true") == 0;
}

static bool open_listing(xml_reader *reader, const char *name, const char **attributes)
{
    contents *list = reader->user;
    const reporter *to = reader->to;
    if (strcmp(name, "workbookPr") == 0)
        list->book->from_1904 |= is_true(xml_attribute(attributes, "date1904"));
    if (strcmp(name, "sheet") != 0)
        return true;
    int32_t index = list->titles.count;
    if (!RESERVE(to, list->sheets, list->capacity, index + 1))
        return false;
    list->sheets[index] = (listed_sheet){
        .hidden = has_suffix(xml_attribute(attributes, "state"), "hidden")}; // or veryHidden
    return (names_add(to, &list->titles, span_of(xml_attribute(attributes, "name"))) == index &&
            names_add(to, &list->links, span_of(xml_attribute(attributes, "id"))) == index) ||
           BAD_FILE(to, "the workbook lists a sheet twice");
}

static bool open_relationship(xml_reader *reader, const char *name, const char **attributes)
{
    (void)name;
    contents *list = reader->user;
    const char *type = xml_attribute(attributes, "Type");
    const char *target = xml_attribute(attributes, "Target");
    int32_t index = names_find(&list->links, span_of(xml_attribute(attributes, "Id")));
    char **member = has_suffix(type, "/sharedStrings")             ? &list->strings
                    : has_suffix(type, "/styles")                  ? &list->styles
                    : has_suffix(type, "/worksheet") && index >= 0 ? &list->sheets[index].member
                                                                   : NULL;
    if (!member || *member)
        return true;
    *member = *target == '/' ? copy_text(reader->to, target + 1)
                             : path_beside(reader->to, WORKBOOK, target);
    return *member != NULL;
}

static bool read_contents(workbook *book, contents *list)
{
    if (!has_member(book->archive, WORKBOOK))
        return BAD_FILE(book->to, "is an archive, or a spreadsheet's own format other than .xlsx: "
                                  "save it as .xlsx or CSV");
    xml_reader listing = {book->to, open_listing, .user = list};
    xml_reader relationships = {book->to, open_relationship, .user = list};
    xml_reader strings = {book->to, open_string, close_string, .user = book};
    return xml_read(&listing, book->archive, WORKBOOK) &&
           xml_read(&relationships, book->archive, "xl/_rels/workbook.xml.rels") &&
           end_string(book) &&
           (!list->strings || !has_member(book->archive, list->strings) ||
            xml_read(&strings, book->archive, list->strings)) &&
           (!list->styles || read_styles(book, list->styles));
}

// ---- The choice of a sheet ----------------------------------------------------------------------

static int32_t refuse_choice(const contents *list, const char *cause, const char *name)
{
    char titles[600];
    names_list(&list->titles, titles, sizeof titles);
    report(list->book->to, NN_ERROR_FORMAT, "%s%.60s%s (see --sheet); its sheets are %s", cause,
           name, *name ? "\"" : "", titles);
    return -1;
}

static int32_t find_named_sheet(const contents *list, const char *name)
{
    char *rest;
    long position = strtol(name, &rest, 10);
    int32_t found =
        *rest || position < 1 || position > list->titles.count ? -1 : (int32_t)position - 1;
    for (int32_t i = 0; i < list->titles.count; i++)
        if (span_resembles(span_of(name), names_at(&list->titles, i)))
            found = i;
    return found >= 0 && list->sheets[found].member
               ? found
               : refuse_choice(list, "has no sheet of cells \"", name);
}

static int32_t find_only_sheet(const contents *list)
{
    enum { FILLED, KNOWN };
    int32_t counts[2] = {0};
    int32_t lasts[2] = {0};
    for (int32_t i = 0; i < list->titles.count; i++) {
        sheet top;
        if (!list->sheets[i].member || list->sheets[i].hidden)
            continue;
        if (!read_sheet(list->book, list->sheets[i].member, true, &top))
            return -1;
        for (int sort = FILLED; top.facts.width && sort <= (top.holds_known ? KNOWN : FILLED);
             sort++) {
            counts[sort]++;
            lasts[sort] = i;
        }
    }
    if (counts[FILLED] == 1 || counts[KNOWN] == 1)
        return lasts[counts[KNOWN] == 1 ? KNOWN : FILLED];
    return refuse_choice(list,
                         counts[FILLED] ? "has several sheets with data: say which"
                                        : "has no visible sheet with data",
                         "");
}

bool workbook_to_csv(const reporter *to, spool *file, const sheet_request *asked,
                     sheet_facts *facts)
{
    archive_file source = {.to = to, .bytes = file};
    workbook book = {to, archive_open(&source), .asked = asked};
    if (!book.archive)
        return false;
    contents list = {.book = &book};
    int32_t chosen = !read_contents(&book, &list) ? -1
                     : asked->sheet               ? find_named_sheet(&list, asked->sheet)
                                                  : find_only_sheet(&list);
    sheet result = {0};
    bool good = chosen >= 0 && read_sheet(&book, list.sheets[chosen].member, false, &result);
    for (int32_t i = 0; i < list.titles.count; i++)
        free(list.sheets[i].member);
    names_free(&list.titles);
    names_free(&list.links);
    free(list.sheets);
    free(list.strings);
    free(list.styles);
    free(book.styles);
    spool_close(&book.strings);
    spool_close(&book.string_ends);
    zip_discard(book.archive);
    spool_close(file);
    *file = result.csv;
    *facts = result.facts;
    return good;
}
