package config

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v4"
)

// slips are what people leave in a line that does not parse, with the cure.
var slips = []struct {
	pattern *regexp.Regexp
	advice  string
}{
	{regexp.MustCompile(`^ *\t`), "indent with spaces, not tabs"},
	{regexp.MustCompile(`\x{A0}`), "replace the no-break space with a plain one"},
	{regexp.MustCompile("^\\s*```"), "remove the Markdown fence"},
	{regexp.MustCompile(`(^|\s)(//|/\*)`), "start a comment with #"},
	{regexp.MustCompile(`(?i)\\ud[89ab]`), `write the character itself, not a \u surrogate pair`},
	{regexp.MustCompile(`[\[{].*[^"']\$\{`), "inside [ ] or { }, put a ${VARIABLE} in quotes"},
	{regexp.MustCompile(`: +[@%` + "`" + `]|^\s*\w+: [^"'\[{#]*: `), "put the value in quotes"},
}

// syntaxError words the parser's error, and never quotes the file.
func syntaxError(err error, text []byte, at place) error {
	syntax, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return at.fail(err.Error())
	}
	problem, line := syntax.Message, syntax.Mark.Line
	switch {
	case strings.Contains(problem, "anchor"): // it quotes the name, which may be a password
		problem = "a value that starts with * must name an earlier anchor; put text in quotes"
	case strings.Contains(problem, "UTF-8"):
		problem += "; save the file as UTF-8"
	case syntax.ContextMsg != "" && syntax.ContextMark.Line != line:
		problem += fmt.Sprintf(", %s from line %d", syntax.ContextMsg, syntax.ContextMark.Line)
	}
	return at.on(line).fail(problem + advice(text, line))
}

// advice also looks at the line before and at the first, as the parser often notices late.
func advice(text []byte, line int) string {
	lines := bytes.SplitN(text, []byte("\n"), line+1)
	for _, number := range []int{line, line - 1, 1} {
		for _, slip := range slips {
			if 0 < number && number <= len(lines) && slip.pattern.Match(lines[number-1]) {
				return fmt.Sprintf("; on line %d, %s", number, slip.advice)
			}
		}
	}
	return ""
}
