// Package config reads YAML and JSON files into structs, strictly. The YAML
// library parses; this package fills the fields, so that every error has a line,
// variables are expanded only in values, and no error quotes a value.
package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v4"
)

const (
	maxFileBytes = 4 << 20
	maxProblems  = 10
)

// Checker is a value in a file that can be wrong as a whole.
type Checker func(value any) error

// Load merges every document of the files into the struct that into points to.
// Its maps gather their entries, and its other fields may be set again only to
// the same value. check sees each map entry that has decoded.
func Load(into any, files []string, check Checker) error {
	d := &decoder{check: check, defined: map[string]place{}}
	for _, file := range files {
		text, err := read(file)
		if err != nil {
			return err
		}
		d.file(text, reflect.ValueOf(into).Elem(), place{file: file})
	}
	if more := len(d.problems) - maxProblems; more > 0 {
		d.problems = append(d.problems[:maxProblems], fmt.Errorf("and %d more", more))
	}
	return errors.Join(d.problems...)
}

func read(file string) ([]byte, error) {
	f, err := os.Open(file)
	if err != nil {
		return nil, fmt.Errorf("anymq: config: %w", err)
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, maxFileBytes+1))
	if err != nil {
		return nil, fmt.Errorf("anymq: config: %w", err)
	}
	if len(text) > maxFileBytes {
		return nil, place{file: file}.fail(fmt.Sprintf("a config file may have at most %d MiB", maxFileBytes>>20))
	}
	return text, nil
}

func (d *decoder) file(text []byte, into reflect.Value, at place) {
	loader, err := yaml.NewLoader(bytes.NewReader(text))
	for err == nil {
		var document yaml.Node
		if err = loader.Load(&document); err == nil && len(document.Content) > 0 {
			d.document(document.Content[0], into, at)
		}
	}
	if !errors.Is(err, io.EOF) {
		d.problems = append(d.problems, syntaxError(err, at))
	}
}

func syntaxError(err error, at place) error {
	syntax, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return at.fail(err.Error())
	}
	problem := syntax.Message
	switch {
	case strings.Contains(problem, "anchor"): // it quotes the name, which may be a password
		problem = "a value that starts with * must name an earlier anchor; put text in quotes"
	case strings.Contains(problem, "UTF-8"):
		problem += "; save the file as UTF-8"
	case syntax.ContextMsg != "" && syntax.ContextMark.Line != syntax.Mark.Line:
		problem += fmt.Sprintf(", %s from line %d", syntax.ContextMsg, syntax.ContextMark.Line)
	case syntax.ContextMsg != "":
		problem += ", " + syntax.ContextMsg
	}
	if strings.Contains(syntax.ContextMsg, "flow") {
		problem += "; inside [ ] or { }, a ${VARIABLE} needs quotes"
	}
	return at.on(syntax.Mark.Line).fail(problem)
}
