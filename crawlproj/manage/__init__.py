"""The subcommands of `scrapy cache`."""
