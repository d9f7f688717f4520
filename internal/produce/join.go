package produce

import (
	"context"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
)

// PublishIn is [Producer.Publish] for a database transaction.
func (p *Producer) PublishIn(ctx context.Context, joiner driver.Joiner, tx api.Execer, prepared []Prepared) []error {
	errs := make([]error, len(prepared))
	for start := 0; start < len(prepared); start += partSize {
		if err := p.admit(ctx); err != nil {
			fill(errs[start:], err)
			break
		}
		bounded, cancel := context.WithTimeout(ctx, p.Timeout())
		copy(errs[start:], joiner.PublishIn(bounded, tx, Outgoing(prepared[start:min(start+partSize, len(prepared))])))
		cancel()
	}
	return errs
}
