package cli

import (
	"bufio"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/pflag"

	"github.com/anymq/anymq/cmd/anymq/internal/render"
)

func (a *app) yesFlag(flags *pflag.FlagSet) {
	flags.BoolVarP(&a.yes, "yes", "y", false, "do not ask")
}

// confirm asks whether to do what deed says, and returns nil to go ahead.
func (a *app) confirm(ctx context.Context, deed string) error {
	if a.yes {
		return nil
	}
	deed += " on " + a.broker
	if !render.IsTerminal(a.in) {
		return usage("there is no terminal to ask on; add --yes to %s", deed)
	}
	if _, err := fmt.Fprintf(a.status, "%s%s? [y/N] ", strings.ToUpper(deed[:1]), deed[1:]); err != nil {
		return err
	}
	answers := make(chan string, 1)
	go func() { // a read of a terminal cannot be cancelled; it ends with the process
		answer, _ := bufio.NewReader(a.in).ReadString('\n')
		answers <- answer
	}()
	select {
	case <-ctx.Done():
		a.status.Note("")
		return ctx.Err()
	case answer := <-answers:
		if !strings.HasSuffix(answer, "\n") {
			a.status.Note("")
		} else if word := strings.ToLower(strings.TrimSpace(answer)); word == "y" || word == "yes" {
			return nil
		}
	}
	return failure{exitFailed, "nothing was changed"}
}
