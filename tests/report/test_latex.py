from retinatex.report.latex import format_latex_tables
from tests.report.synthetic_results import (
    METHODS,
    SUITES,
    create_noise_sweep,
    create_parameter_search,
    create_result,
    expand_grid,
)


def test_noise_levels_are_columns_and_published_values_follow_each_row():
    grid = expand_grid(method=("A_1", "B"), snr_db=(30, 5))
    results = [create_result(axes, axes["snr_db"] / 100, published=0.5) for axes in grid]
    lines = format_latex_tables(results).splitlines()
    start = lines.index(r"method & 30 & 5 \\")
    assert lines[start + 1 : start + 4] == [
        r"\midrule",
        r"A\_1 & 30.00 & 5.00 \\",
        r"\quad\textit{published} & \textit{50.00} & \textit{50.00} \\",
    ]


def test_two_short_axes_are_both_pivoted_into_columns():
    grid = expand_grid(suite=SUITES, method=METHODS, scale=("8,1", "16,2", "24,3"))
    text = format_latex_tables([create_result(axes) for axes in grid])
    assert r" & \multicolumn{3}{c}{TC10} & \multicolumn{3}{c}{TC12t} &" in text


def test_every_result_is_in_a_table_and_long_tables_break_across_pages():
    for results in (create_noise_sweep(), create_parameter_search()):
        text = format_latex_tables(results)
        accuracy_lines = [line for line in text.splitlines() if "textit" not in line]
        cells = [cell.strip(" \\").partition("{")[0] for line in accuracy_lines for cell in line.split("&")]
        expected = [f"{100 * result.metrics.accuracy:.2f}" for result in results]
        assert sorted(cell for cell in cells if cell in expected) == sorted(expected)
        assert r"\begin{longtable}" in text


def test_special_characters_in_names_are_escaped():
    text = format_latex_tables([create_result({"recipe": name}) for name in (r"\input{x}", "[5%] $a_b$ & #")])
    assert r"\textbackslash{}input\{x\} & 90.00" in text
    assert r"{[}5\%{]} \$a\_b\$ \& \# & 90.00" in text
