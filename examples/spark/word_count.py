"""Counts words.

refold spark word_count.py TEXT OUTPUT
"""

import sys
from operator import add

from pyspark import SparkContext

with SparkContext(appName="word count") as sc:
    words = sc.textFile(sys.argv[1]).flatMap(lambda line: line.split())
    counts = words.map(lambda word: (word, 1)).reduceByKey(add)
    counts.map(lambda pair: f"{pair[0]}\t{pair[1]}").saveAsTextFile(sys.argv[2])
