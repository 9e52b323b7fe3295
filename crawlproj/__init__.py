"""A Scrapy project for people who scrape a site more than once."""
