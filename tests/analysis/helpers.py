from tests.report.synthetic import chapters_of

AHEAD = [0.970, 0.972, 0.975, 0.971, 0.972]
CLOSE = [0.972, 0.960, 0.971, 0.975, 0.962]
BEHIND = [0.900, 0.903, 0.903, 0.901, 0.903]


def verdict(out, **options):
    (chapter,) = chapters_of(out, **options)
    (finding,) = chapter.answer.findings
    return finding.verdict


def notes(out, **options):
    (chapter,) = chapters_of(out, **options)
    return " ".join([chapter.answer.method, *(note.text for note in chapter.answer.notes)])
