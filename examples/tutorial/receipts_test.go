package main

import (
	"path/filepath"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/memory/memtest"
)

func TestAnOrderGetsAReceipt(t *testing.T) {
	mq, folder := memtest.New(t, topology, nil), t.TempDir()
	mq.Start(newConsumer(mq.Client, folder))

	_, err := orders.SendBatch(t.Context(), mq, []Order{{Number: 1, Item: "tea"}, {Number: 2}})
	require.NoError(t, err)
	mq.WaitIdle()

	require.FileExists(t, filepath.Join(folder, "1.txt"))
	dead := mq.Dead("receipts")
	require.Len(t, dead, 1)
	require.Equal(t, "the order has no item", dead[0].Cause)
}

func TestAFailedWriteIsTriedThreeTimes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mq := memtest.New(t, topology, nil)
		mq.Start(newConsumer(mq.Client, "no-such-folder"))

		_, err := orders.Send(t.Context(), mq, Order{Number: 1, Item: "tea"})
		require.NoError(t, err)
		mq.WaitIdle()

		dead := mq.Dead("receipts")
		require.Len(t, dead, 1)
		require.Equal(t, 3, dead[0].Attempts)
	})
}
