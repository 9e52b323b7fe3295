"""The project's settings. docs/reference.md lists them all."""

BOT_NAME = "crawlproj"
SPIDER_MODULES = ["crawlproj.spiders"]
NEWSPIDER_MODULE = "crawlproj.spiders"
COMMANDS_MODULE = "crawlproj.commands"
ADDONS = {"crawlproj.addon.ProjectAddon": -1, "crawlproj.cache.Addon": 0}

# The cache. With no HTTPCACHE_URL it is one SQLite file in .scrapy/httpcache.
# A URL with a password is better kept in the environment, as CRAWLPROJ_<NAME>.
# HTTPCACHE_URL = "sqlite:///./cache.sqlite"
# HTTPCACHE_URL = "file:///./pages"
# HTTPCACHE_URL = "mongodb://127.0.0.1:27017/crawlproj"
# HTTPCACHE_URL = "mysql://root@127.0.0.1:3306/crawlproj"
# HTTPCACHE_URL = "memory://"
HTTPCACHE_EXPIRATION_SECS = 30 * 24 * 3600
HTTPCACHE_RETENTION_SECS = 0

# Output. Setting a URL turns that pipeline on.
OUTPUT_DIR = "output"
CSV_EXCEL = True
# Keep the last good CSV, and exit with 1, if pages changed and rows or fields fell sharply.
RUN_CHECKS = True
# MONGO_URL = "mongodb://127.0.0.1:27017/crawlproj"
# MYSQL_URL = "mysql://root@127.0.0.1:3306/crawlproj"
ITEM_PIPELINES = {
    "crawlproj.pipelines.CsvPipeline": 800,
    "crawlproj.pipelines.MongoPipeline": 810,
    "crawlproj.pipelines.MysqlPipeline": 820,
}
FEED_EXPORT_ENCODING = "utf-8"

# Politeness. Add a way to reach you to the user agent.
USER_AGENT = "crawlproj/1.0 (a Scrapy crawler that obeys robots.txt)"
ROBOTSTXT_OBEY = True
DOWNLOAD_DELAY = 1
AUTOTHROTTLE_ENABLED = True
AUTOTHROTTLE_START_DELAY = 1
DOWNLOAD_TIMEOUT = 30
DOWNLOAD_MAXSIZE = 32 * 1024 * 1024
DOWNLOAD_WARNSIZE = 0
RETRY_TIMES = 2
RETRY_HTTP_CODES = [408, 429, *range(500, 600)]
# PROXIES = ["http://user:password@127.0.0.1:3128"]

# Many workers.
# REDIS_URL = "redis://127.0.0.1:6379/0"
REDIS_LEASE_SECS = 30
BLOOM_ENABLED = False
BLOOM_CAPACITY = 1_000_000
BLOOM_ERROR_RATE = 0.00001

# The summary names what failed, so the log can be quiet.
LOG_LEVEL = "WARNING"
RETRY_GIVE_UP_LOG_LEVEL = "INFO"
# Both open a local port that runs Python.
TELNETCONSOLE_ENABLED = False
REMOTE_CONTROL_ENABLED = False
# Scrapy starts this many tasks for every response. Our pipelines batch, so one is enough.
CONCURRENT_ITEMS = 1
