// What a set of pictures holds, and the form that loses none of it.
#include "formats/pictures/survey.h"

#include <math.h>
#include <stdlib.h>

enum { PICTURE_WEIGHT = 1 << 16 };

static void survey_levels(picture_survey *seen, const picture *image)
{
    ptrdiff_t channels = image->channels;
    ptrdiff_t colours = channels >= 3 ? 3 : 1;
    ptrdiff_t end = (ptrdiff_t)image->height * image->width * channels;
    bool plain = channels == colours && !image->deep; // so only its colour is in question
    for (ptrdiff_t at = 0; at < end && !(plain && (seen->colour || colours == 1)); at += channels) {
        float opacity = channels > colours ? picture_level(image, at + colours) : UINT8_MAX;
        seen->transparent |= opacity < UINT8_MAX;
        for (ptrdiff_t i = 0; opacity > 0 && i < colours; i++) {
            float level = picture_level(image, at + i);
            seen->colour |= level != picture_level(image, at);
            if (!image->deep)
                continue;
            seen->fractions |= level < 0 || level > UINT8_MAX || level != (float)(int)level;
            seen->darkest = level < seen->darkest ? level : seen->darkest;
            seen->lightest = level > seen->lightest ? level : seen->lightest;
        }
    }
}

// A step in opacity between two neighbours counts for the grey of the more opaque.
static void add_step(const picture *image, ptrdiff_t a, ptrdiff_t b, double *steps)
{
    ptrdiff_t last = image->channels - 1;
    float step = picture_level(image, a + last) - picture_level(image, b + last);
    if (step == 0)
        return;
    ptrdiff_t at = step > 0 ? a : b;
    ptrdiff_t next = image->channels == 4;
    float grey = picture_luma((float[]){picture_level(image, at), picture_level(image, at + next),
                                        picture_level(image, at + 2 * next)});
    steps[(int)rintf(fminf(fmaxf(grey, 0), UINT8_MAX))] += fabsf(step);
}

static void survey_outlines(picture_survey *seen, const picture *image)
{
    double steps[GREYS] = {0};
    ptrdiff_t across = image->channels;
    ptrdiff_t down = across * image->width;
    for (ptrdiff_t y = 0, at = 0; y < image->height; y++) {
        for (ptrdiff_t x = 0; x < image->width; x++, at += across) {
            add_step(image, at, x ? at - across : at, steps);
            add_step(image, at, y ? at - down : at, steps);
        }
    }
    double total = 0;
    for (int grey = 0; grey < GREYS; grey++)
        total += steps[grey];
    for (int grey = 0; total > 0 && grey < GREYS; grey++)
        seen->outlines[grey] = llround(steps[grey] / total * PICTURE_WEIGHT);
}

void survey_picture(picture_survey *survey, const picture *image)
{
    bool turned = picture_is_turned(image);
    picture_survey seen = {.count = 1,
                           .height = turned ? image->width : image->height,
                           .width = turned ? image->height : image->width,
                           .colour = survey->colour,
                           .darkest = image->deep ? INFINITY : 0,
                           .lightest = image->deep ? -INFINITY : UINT8_MAX};
    survey_levels(&seen, image);
    if (seen.transparent)
        survey_outlines(&seen, image);
    survey_merge(survey, &seen);
}

void survey_merge(picture_survey *survey, const picture_survey *other)
{
    if (!other->count)
        return;
    survey->darkest = survey->count ? fminf(survey->darkest, other->darkest) : other->darkest;
    survey->lightest = survey->count ? fmaxf(survey->lightest, other->lightest) : other->lightest;
    survey->count += other->count;
    survey->height = other->height > survey->height ? other->height : survey->height;
    survey->width = other->width > survey->width ? other->width : survey->width;
    survey->colour |= other->colour;
    survey->fractions |= other->fractions;
    survey->transparent |= other->transparent;
    for (int grey = 0; other->transparent && grey < GREYS; grey++)
        survey->outlines[grey] += other->outlines[grey];
}

// How many pictures' worth of outline a backdrop hides. One `reach` or more away is in full view.
static double hidden_by(const picture_survey *survey, int backdrop, int reach)
{
    double hidden = 0;
    for (int grey = 0; grey < GREYS; grey++) {
        double nearness = fmax(1 - (double)abs(grey - backdrop) / reach, 0);
        hidden += (double)survey->outlines[grey] * nearness * nearness;
    }
    return hidden / PICTURE_WEIGHT;
}

// White, as viewers show transparency, unless the shapes would be lost in it.
static int choose_backdrop(const picture_survey *survey)
{
    enum { CLEAR_CONTRAST = 120 };
    static const int others[] = {0, 128, 64, 192, 32, 96, 160, 224};
    static const double HARMLESS = 0.05;
    int best = UINT8_MAX;
    double least = hidden_by(survey, best, CLEAR_CONTRAST);
    for (int i = 0; i < COUNT_OF(others); i++) {
        double hidden = hidden_by(survey, others[i], CLEAR_CONTRAST);
        if (hidden < least - (best == UINT8_MAX ? HARMLESS : 0)) {
            best = others[i];
            least = hidden;
        }
    }
    return best;
}

picture_form survey_form(const picture_survey *survey, bool spread)
{
    enum { FAINT_CONTRAST = 32 };
    static const double FEW = 0.005; // of the pictures
    int backdrop = choose_backdrop(survey);
    picture_form form = {
        .shade = UINT8_MAX - backdrop,
        .opacity = hidden_by(survey, backdrop, FAINT_CONTRAST) > FEW * (double)survey->count,
        .aligned = true,
    };
    if (!survey->fractions)
        return form;
    form.white = UINT8_MAX;
    if (spread && survey->darkest < survey->lightest) {
        form.black = survey->transparent ? fminf(survey->darkest, 0) : survey->darkest;
        form.white = survey->transparent ? fmaxf(survey->lightest, UINT8_MAX) : survey->lightest;
    }
    return form;
}
